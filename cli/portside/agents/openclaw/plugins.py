"""Installs each channel plugin in its own cache folder, and mounts it as if OpenClaw had shipped with it.

OpenClaw opens its durable state only to bundled plugins and to those that it installed itself, and it installs a copy
for each sandbox.
"""

import json
import shutil
from importlib import import_module
from pathlib import Path

from portside.agents.cache import AgentCache
from portside.agents.openclaw import installer, runtime
from portside.agents.openclaw.channels import get_mappings

_EXTENSIONS = "node_modules/openclaw/dist/extensions"
_GUEST_DIR = "/opt/plugins"
_PATCHES = Path(__file__).with_name("patches")


def is_needed(channel_id: str) -> bool:
    return (runtime.LOCKS / channel_id).is_dir()


def get_extension_dir(channel_id: str) -> str:
    """Return the plugin's folder inside the sandbox."""
    return f"{runtime.FOLDER}/{_EXTENSIONS}/{get_mappings()[channel_id].key}"


def get_cache_dir(root: Path, version: str, channel_id: str) -> Path:
    revision = f"-r{number}" if (number := get_mappings()[channel_id].plugin_revision) else ""
    return root / f"openclaw-{version}-{channel_id}{revision}"


def _get_mount_point(root: Path, version: str, channel_id: str) -> Path:
    return runtime.get_mounts(root, version)[runtime.FOLDER] / _EXTENSIONS / get_mappings()[channel_id].key


def is_installed(root: Path, version: str, channel_id: str) -> bool:
    folders = (get_folder(root, version, channel_id) for get_folder in (get_cache_dir, _get_mount_point))
    return is_needed(channel_id) and all(folder.is_dir() for folder in folders)


def get_mounts(root: Path, version: str, channel_id: str) -> dict[str, Path]:
    folder = get_cache_dir(root, version, channel_id)
    return {f"{_GUEST_DIR}/{channel_id}": folder, get_extension_dir(channel_id): folder / "extension"}


def install(cache: AgentCache, version: str, channel_id: str) -> None:
    label = f"the {channel_id} plugin"
    folder = get_cache_dir(cache.root, version, channel_id)
    cache.ensure(folder.name, label, lambda partial: _build(cache, label, version, channel_id, partial))
    # A mount inside a read-only folder needs an existing mount point. OpenClaw ignores the empty folder.
    # A version that keeps its plugins elsewhere is refused by check_patches.mjs.
    _get_mount_point(cache.root, version, channel_id).mkdir(0o755, parents=True, exist_ok=True)


def _build(cache: AgentCache, label: str, version: str, channel_id: str, folder: Path) -> None:
    lock = runtime.LOCKS / channel_id
    (package,) = json.loads((lock / "package.json").read_text())["dependencies"]
    # OpenClaw's own plugins share its version numbers, but not every release has one.
    locked = version == runtime.PINNED_VERSION or not package.startswith("@openclaw/")
    installer.npm_install(cache, label, folder, lock if locked else {package: f"<={version}"}, "--legacy-peer-deps")
    modules, plugin = folder / "node_modules", folder / "extension"
    (modules / package).rename(plugin)
    if (plugin / "node_modules").is_dir():
        shutil.copytree(plugin / "node_modules", modules, symlinks=True, dirs_exist_ok=True, copy_function=shutil.move)
        shutil.rmtree(plugin / "node_modules")
    # Under OpenClaw's `dist`, Node would take these packages' CommonJS files for modules.
    (plugin / "node_modules").symlink_to(f"{_GUEST_DIR}/{channel_id}/node_modules")
    (modules / "openclaw").symlink_to(runtime.CORE)
    if (_PATCHES / f"{channel_id}.py").exists():
        import_module(f"{__package__}.patches.{channel_id}").apply(folder)
