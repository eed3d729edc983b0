"""Node's compile cache for an install of OpenClaw. Sandboxes share it read-only, so none can give another its code.

Node reads one folder, so a plugin's entries are added to OpenClaw's. Node checks each entry against its source, and
compiles as usual if they differ.
"""

import contextlib
import os
import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from portside.agents.cache import AgentCache
from portside.agents.openclaw import plugins, runtime
from portside.errors import Failure
from portside.files import remove_tree

# The user that the agent runs as in a sandbox.
UID = 1000
_SCRIPT = Path(__file__).with_name("precompile.mjs")


def needs_install(root: Path, version: str, channel_ids: Collection[str]) -> bool:
    wanted = [runtime.get_compile_cache(root, version), *(_get_marker(root, version, each) for each in channel_ids)]
    return not all(path.exists() for path in wanted) and os.access(root, os.W_OK)


def install(cache: AgentCache, version: str, channel_ids: Collection[str]) -> None:
    """Make what is missing, if it can be made. Where there is no cache, each sandbox keeps its own."""
    name, label = runtime.get_compile_cache(cache.root, version).name, f"the compile cache of OpenClaw {version}"
    core = {runtime.FOLDER: runtime.get_mounts(cache.root, version)[runtime.FOLDER]}
    with contextlib.suppress(Failure, OSError):
        cache.ensure(name, label, lambda folder: _compile(cache, label, version, core, folder))
        for channel_id in channel_ids:
            if not _get_marker(cache.root, version, channel_id).exists():
                with cache.lock(name, label):
                    _add_plugin(cache, label, version, channel_id)


def _get_marker(root: Path, version: str, channel_id: str) -> Path:
    """Return the empty file which shows that all of a plugin's entries are there."""
    return runtime.get_compile_cache(root, version) / plugins.get_cache_dir(root, version, channel_id).name


def _add_plugin(cache: AgentCache, label: str, version: str, channel_id: str) -> None:
    compiled = runtime.get_compile_cache(cache.root, version)
    (inside, folder), (extension_dir, extension) = plugins.get_mounts(cache.root, version, channel_id).items()
    sources = {f"{inside}/node_modules": folder / "node_modules", extension_dir: extension}
    partial = cache.root / f".{compiled.name}.partial-plugin"
    remove_tree(partial)
    partial.mkdir()
    try:
        _compile(cache, label, version, sources, partial)
        for made in partial.iterdir():
            (compiled / made.name).mkdir(0o755, exist_ok=True)
            for entry in list(made.iterdir()):
                shutil.move(entry, compiled / made.name / entry.name)
    finally:
        remove_tree(partial)
    _get_marker(cache.root, version, channel_id).touch(0o644)


def _compile(cache: AgentCache, label: str, version: str, sources: Mapping[str, Path], output: Path) -> None:
    """Compile the folders in `sources`, which are given by their paths in the sandbox."""
    node = runtime.get_mounts(cache.root, version)[runtime.NODE_FOLDER].resolve()
    real = {inside: folder.resolve() for inside, folder in sources.items()}
    command: list[str | Path] = [node / "bin/node", "--expose-internals", _SCRIPT]
    command += [word for inside, folder in real.items() for word in (str(folder), inside)]
    replace(cache, online=False).run(
        label, command, output, [node, _SCRIPT, *real.values()], NODE_COMPILE_CACHE=str(output)
    )
    # Node names its subfolder VERSION-ARCHITECTURE-FLAGS-UID, and an image is built by root.
    for made in list(output.iterdir()):
        for entry in made.iterdir():
            entry.chmod(0o644)
        made.rename(output / f"{made.name.rpartition('-')[0]}-{UID}")
