"""The stages of an image. Each is named by a digest of what decides it, and of the stage before."""

import hashlib
import json
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import portside
from portside import places
from portside.engines import layout
from portside.engines.base import Recipe
from portside.errors import Failure
from portside.spec import CA_BUNDLE, HOME, PYTHON_FOLDER

_REPOSITORY = "localhost/portside"
_PACKAGE = Path(portside.__file__).resolve().parent
_INSIDE = Path(__file__).with_name("inside")
# The rest of a package's metadata tells of this host, and may hold the password of an index.
_METADATA = ("METADATA", "PKG-INFO", "entry_points.txt")


@dataclass(frozen=True)
class File:
    content: bytes
    executable: bool = False


Files = dict[str, File]


@dataclass(frozen=True)
class Stage:
    kind: str
    name: str
    parent: str
    label: str
    online: bool
    # For its step in `inside`.
    order: Mapping[str, Any]
    # By path on the bench.
    files: Callable[[], Files]


def stages(recipe: Recipe, base: str, platform: str = "") -> list[Stage]:
    made: list[Stage] = []
    source, packages = _source(), _packages(recipe.packages)
    steps = _tree(_INSIDE, "inside")

    def add(kind: str, label: str, order: dict[str, Any], deciding: Files, files: Callable[[], Files]) -> None:
        parent = made[-1].name if made else base
        words = ["system"] if kind == "system" else [recipe.agent or "bare", *([] if kind == "portside" else [kind])]
        stem = re.sub(r"[^A-Za-z0-9]+", "-", "-".join(words)).strip("-")[:80]
        name = f"{_REPOSITORY}:{stem}-{_digest([parent, platform, order], deciding)}"
        made.append(Stage(kind, name, parent, label, kind != "portside", {**order, "kind": kind}, files))

    places_inside = {"python": PYTHON_FOLDER, "venv": layout.PORTSIDE_FOLDER}
    system = {**places_inside, "home": HOME, "uid": layout.UID, "requirements": requirements()}
    system["constraints"] = (_PACKAGE / "constraints.txt").read_text()
    add("system", "the system's tools", system, _only(steps, "inside/system.py"), lambda: steps)
    if recipe.agent:
        agent = {**places_inside, "agent": recipe.agent, "version": recipe.version, "channels": []}
        installer = _only(steps, "inside/agent.py") | _only(source, "source/portside/agents/cache.py") | packages
        # A named build's version holds its hash, so its image is found even when the cache has lost it.
        add(
            "agent",
            f"{recipe.agent} {recipe.version}",
            agent,
            installer | _installer(recipe, "agent"),
            lambda: steps | source | packages | _trees(recipe.cache_folders, "adopted"),
        )
        if recipe.channels:
            plugins = {**agent, "channels": sorted(recipe.channels)}
            add(
                "plugins",
                "the channels' plugins",
                plugins,
                _installer(recipe, "plugins"),
                lambda: steps | source | packages,
            )
    finish = {**places_inside, "library": layout.LIBRARY, "uid": layout.UID, "owned": layout.OWNED_FOLDERS}
    add("portside", "Portside", {**finish, "ca_bundle": CA_BUNDLE}, source, lambda: steps | source)
    return made


def requirements() -> list[str]:
    """Portside's own, without its extras. A checkout's installed metadata may be older than its pyproject.toml."""
    from importlib.metadata import requires

    schemas = places.shipped("schemas")
    if schemas.parent == _PACKAGE:
        wanted = [line for line in requires("portside") or () if not re.search(r"\bextra\s*==", line)]
    else:
        wanted = tomllib.loads(schemas.with_name("pyproject.toml").read_text())["project"]["dependencies"]
    return sorted(wanted)


def _digest(values: object, files: Files) -> str:
    hashes = {name: hashlib.sha256(file.content).hexdigest() for name, file in files.items()}
    return hashlib.sha256(json.dumps([values, hashes], sort_keys=True).encode()).hexdigest()[:16]


def _only(files: Files, name: str) -> Files:
    return {name: files[name]}


def _source() -> Files:
    files = _tree(_PACKAGE, "source/portside")
    for folder in ("schemas", "migrations"):
        files |= _tree(places.shipped(folder), f"source/portside/{folder}")
    return files


def _installer(recipe: Recipe, part: str) -> Files:
    """What a built-in agent lists in its installer.toml. Any other is decided by the whole of its package."""
    if recipe.packages:
        return {}
    folder = _PACKAGE / "agents" / recipe.agent
    patterns = tomllib.loads((folder / "installer.toml").read_text())[part]
    filled = {pattern.format(channel=channel) for pattern in patterns for channel in recipe.channels or [""]}
    return {str(path.relative_to(folder)): _read(path) for pattern in filled for path in folder.glob(pattern)}


def _packages(paths: Iterable[Path]) -> Files:
    return {
        name: file
        for name, file in _trees(paths, "packages").items()
        if not name.split("/")[1].endswith("-info") or name.split("/", 2)[-1] in _METADATA
    }


def _trees(paths: Iterable[Path], under: str) -> Files:
    return {name: file for path in paths for name, file in _tree(path, f"{under}/{path.name}").items()}


def _tree(path: Path, name: str) -> Files:
    if path.is_file():
        return {name: _read(path)}
    files: Files = {}
    for child in sorted(path.iterdir()) if path.is_dir() else ():
        # Hidden files are an editor's, or a developer's own .env.
        if child.name != "__pycache__" and not child.name.startswith("."):
            files |= _tree(child, f"{name}/{child.name}")
    return files


def _read(path: Path) -> File:
    try:
        return File(path.read_bytes(), bool(path.stat().st_mode & 0o100))
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}.", "Check its permissions, or install it again.") from None
