"""Channel plugins, each in its own folder of the cache, and mounted as if OpenClaw had shipped with it.

OpenClaw opens its durable state only to bundled plugins and to those that it installed itself, and it installs a copy
for each sandbox.
"""

import json
import shutil
from pathlib import Path

from portside.agents.cache import Cache
from portside.agents.openclaw import runtime
from portside.agents.openclaw.channels import mappings

CORE = f"{runtime.FOLDER}/node_modules/openclaw"
_EXTENSIONS = "node_modules/openclaw/dist/extensions"


def needed(channel_id: str) -> bool:
    return (runtime.LOCKS / channel_id).is_dir()


def extension(channel_id: str) -> str:
    """Where the plugin is, inside the sandbox."""
    return f"{runtime.FOLDER}/{_EXTENSIONS}/{mappings()[channel_id].key}"


def _inside(channel_id: str) -> str:
    return f"/opt/plugins/{channel_id}"


def _folder(root: Path, version: str, channel_id: str) -> Path:
    return root / f"openclaw-{version}-{channel_id}"


def _mount_point(root: Path, version: str, channel_id: str) -> Path:
    return runtime.mounts(root, version)[runtime.FOLDER] / _EXTENSIONS / mappings()[channel_id].key


def installed(root: Path, version: str, channel_id: str) -> bool:
    return _folder(root, version, channel_id).is_dir() and _mount_point(root, version, channel_id).is_dir()


def mounts(root: Path, version: str, channel_id: str) -> dict[str, Path]:
    folder = _folder(root, version, channel_id)
    return {_inside(channel_id): folder, extension(channel_id): folder / "extension"}


def install(cache: Cache, version: str, channel_id: str) -> None:
    label = f"the {channel_id} plugin"
    folder = _folder(cache.root, version, channel_id)
    cache.ensure(folder.name, label, lambda partial: _build(cache, label, version, channel_id, partial))
    # Nothing can be mounted inside a read-only folder unless its place is there. OpenClaw ignores an empty one.
    _mount_point(cache.root, version, channel_id).mkdir(exist_ok=True)


def _build(cache: Cache, label: str, version: str, channel_id: str, folder: Path) -> None:
    lock = runtime.LOCKS / channel_id
    (package,) = json.loads((lock / "package.json").read_text())["dependencies"]
    # OpenClaw's own plugins are numbered as it is, but not every release has one.
    locked = version == runtime.PINNED or not package.startswith("@openclaw/")
    runtime.npm_install(cache, label, folder, lock if locked else {package: f"<={version}"}, "--legacy-peer-deps")
    modules, plugin = folder / "node_modules", folder / "extension"
    (modules / package).rename(plugin)
    if (plugin / "node_modules").is_dir():
        shutil.copytree(plugin / "node_modules", modules, symlinks=True, dirs_exist_ok=True, copy_function=shutil.move)
        shutil.rmtree(plugin / "node_modules")
    # Under OpenClaw's `dist`, Node would take these packages' CommonJS files for modules.
    (plugin / "node_modules").symlink_to(f"{_inside(channel_id)}/node_modules")
    (modules / "openclaw").symlink_to(CORE)
    mappings()[channel_id].adapt(folder)
