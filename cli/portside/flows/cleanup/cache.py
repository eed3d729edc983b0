"""Finds and deletes the folders of the cache that nothing uses."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from portside import agents, conda
from portside.agents.cache_modes import USERS_FOLDER
from portside.conda.installer import RATTLER_VERSION
from portside.domain.sandbox import Sandbox
from portside.flows.cleanup import processes, trees
from portside.flows.cleanup.in_use import StateFolder, list_variants
from portside.flows.deploy import agent_settings
from portside.launch import browser
from portside.services import Services
from portside.store import is_locked

# An install's name has a version or a hash in it, and its lock file lies beside it.
_INSTALL = re.compile(rf"[a-z][\w.+-]*-[\w.+-]*[0-9][\w.+-]*|{conda.STORE}")
# What a killed install leaves, with the name of that install.
_SCRATCH = re.compile(rf"\.(.+)\.partial-[\w-]+|({conda.STORE})-\w{{8}}")
_PLUGIN_SCRATCH = re.compile(r"\.plugins-[0-9a-f]{12}(-\w{8})?")
_PYTHONS, _PYTHON_CHOICES = "pythons", "python-for-*.json"
_SMALL_FILES = ("prices.json", _PYTHON_CHOICES, ".image-locks", USERS_FOLDER)


@dataclass(frozen=True)
class CacheEntry:
    name: str
    paths: tuple[Path, ...]


def _get_lock(root: Path, name: str) -> Path:
    return root / f".{name}.lock"


def _is_install(root: Path, name: str) -> bool:
    lock = _get_lock(root, name)
    return bool(_INSTALL.fullmatch(name)) and lock.is_file() and not lock.stat().st_size


def _list_needed_paths(services: Services, sandbox: Sandbox) -> Iterator[Path]:
    root, record, agent = services.cache, sandbox.record, agents.find(sandbox.agent)
    if agent is None:
        # Only the agent's package knows what it mounts, and the user may install that again.
        yield from root.glob(f"{sandbox.agent}-*")
    else:
        yield from agent.list_imported_builds(root, record.agent_version)
    if sandbox.has_engine and services.engine(sandbox).uses_images:
        return
    if agent:
        yield from agent.get_mounts(root, record.agent_version, agent_settings.list_image_channels(sandbox)).values()
    if packages := conda.find_set(root, record):
        yield from (packages, root / conda.STORE, root / f"rattler-{RATTLER_VERSION}")
    if record.browser and (chromium := browser.find_on_host(root)) and chromium.folder:
        yield chromium.folder


def list_needed(root: Path, folders: Collection[StateFolder]) -> set[str]:
    """Return the names of the folders that these sandboxes and their snapshots need."""
    variants = (
        (each.services, one) for each in folders for sandbox in each.sandboxes for one in list_variants(sandbox)
    )
    return _name_tops(root, [path for services, one in variants for path in _list_needed_paths(services, one)])


def list_running(root: Path) -> set[str]:
    """Return the names of the folders that a process runs from, whichever release or state folder started it."""
    return _name_tops(root, processes.list_paths_in_use(root))


def _name_tops(root: Path, paths: Collection[Path]) -> set[str]:
    return {path.relative_to(root).parts[0] for path in paths if root in path.parents}


def find_unused(root: Path, kept: Collection[str]) -> list[CacheEntry]:
    unused, scratch = [], []
    for path in filter(trees.is_real_dir, trees.list_children(root)):
        match = _SCRATCH.fullmatch(path.name)
        install = (match[1] or match[2]) if match else path.name
        # An earlier release installs under this lock alone.
        if path.name in kept or is_locked(_get_lock(root, install)):
            continue
        if (match and _is_install(root, install)) or _PLUGIN_SCRATCH.fullmatch(path.name):
            scratch.append(path)
        elif _is_install(root, path.name) or (path.name == _PYTHONS and any(root.glob(_PYTHON_CHOICES))):
            unused.append(CacheEntry(path.name, (path,)))
    if conda.STORE in kept and (archives := _find_unused_archives(root, kept)):
        unused.append(CacheEntry(f"{conda.STORE} (unused part)", archives))
    return unused + ([CacheEntry("unfinished installs", tuple(scratch))] if scratch else [])


def _find_unused_archives(root: Path, kept: Collection[str]) -> tuple[Path, ...]:
    store = root / conda.STORE
    if not trees.is_real_dir(store) or is_locked(_get_lock(root, conda.STORE)):
        return ()
    reports = (path for path in root.glob(f"packages-*/{conda.REPORT}") if path.parent.name in kept)
    archives = (name for report in reports for name in json.loads(report.read_text())["archives"])
    stems = tuple(name.removesuffix(".conda").removesuffix(".tar.bz2") for name in archives)
    return tuple(path for path in trees.list_children(store / "packages") if not path.name.startswith((".", *stems)))


def remove(root: Path, entries: Collection[CacheEntry]) -> None:
    """Delete the entries. The caller keeps installs out."""
    for path in (path for entry in entries for path in entry.paths):
        if trees.is_real_dir(path) and _is_install(root, top := path.relative_to(root).parts[0]):
            # A folder is whole or absent, even after a kill. The next prune knows this name.
            trees.remove(aside := root / f".{top}.partial-pruned")
            path = path.rename(aside)
        trees.remove(path)
    for lock in root.glob(".*.lock"):
        name = lock.name[1:].removesuffix(".lock")
        has_files = (root / name).exists() or any(root.glob(f".{name}.partial-*"))
        if _is_install(root, name) and not (has_files or is_locked(lock)):
            lock.unlink()


def list_small_files(root: Path) -> list[Path]:
    """Return what Portside keeps in the cache besides installs."""
    return [path for pattern in _SMALL_FILES for path in root.glob(pattern)]
