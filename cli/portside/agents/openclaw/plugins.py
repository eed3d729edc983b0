"""Channel plugins, each in its own folder of the cache, and mounted as if OpenClaw had shipped with it.

OpenClaw opens its durable state only to bundled plugins and to those that it installed itself, and it installs a copy
for each sandbox.
"""

import hashlib
import json
import shutil
from importlib import import_module
from pathlib import Path

from portside.agents.cache import Cache
from portside.agents.openclaw import installer, runtime
from portside.agents.openclaw.channels import mappings

_EXTENSIONS = "node_modules/openclaw/dist/extensions"
_MENDS = Path(__file__).with_name("mends")
# Releases up to 0.2.0 put no digest in a folder's name. Theirs were built from these, and are still good.
_UNMARKED = ("80c8237b", "bab49165", "6799960b", "f195a11f", "86d72d96", "50a1bed1", "12036f1a")


def needed(channel_id: str) -> bool:
    return (runtime.LOCKS / channel_id).is_dir()


def extension(channel_id: str) -> str:
    """Where the plugin is, inside the sandbox."""
    return f"{runtime.FOLDER}/{_EXTENSIONS}/{mappings()[channel_id].key}"


def _inside(channel_id: str) -> str:
    return f"/opt/plugins/{channel_id}"


def _mend_file(channel_id: str) -> Path:
    return _MENDS / f"{channel_id}.py"


def _digest(channel_id: str) -> str:
    """Of what decides the folder's content besides OpenClaw's version, since a folder never changes."""
    files = [runtime.LOCKS / channel_id / "package-lock.json"]
    if _mend_file(channel_id).exists():
        files += [_mend_file(channel_id), _MENDS / "_editing.py"]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def _folder(root: Path, version: str, channel_id: str) -> Path:
    digest = _digest(channel_id)
    return root / (f"openclaw-{version}-{channel_id}" + ("" if digest in _UNMARKED else f"-{digest}"))


def _mount_point(root: Path, version: str, channel_id: str) -> Path:
    return runtime.mounts(root, version)[runtime.FOLDER] / _EXTENSIONS / mappings()[channel_id].key


def installed(root: Path, version: str, channel_id: str) -> bool:
    return needed(channel_id) and all(place(root, version, channel_id).is_dir() for place in (_folder, _mount_point))


def mounts(root: Path, version: str, channel_id: str) -> dict[str, Path]:
    folder = _folder(root, version, channel_id)
    return {_inside(channel_id): folder, extension(channel_id): folder / "extension"}


def install(cache: Cache, version: str, channel_id: str) -> None:
    label = f"the {channel_id} plugin"
    folder = _folder(cache.root, version, channel_id)
    cache.ensure(folder.name, label, lambda partial: _build(cache, label, version, channel_id, partial))
    # Nothing can be mounted inside a read-only folder unless its place is there. OpenClaw ignores an empty one.
    # A version that keeps its plugins elsewhere is refused by check_patches.mjs.
    _mount_point(cache.root, version, channel_id).mkdir(0o755, parents=True, exist_ok=True)


def _build(cache: Cache, label: str, version: str, channel_id: str, folder: Path) -> None:
    lock = runtime.LOCKS / channel_id
    (package,) = json.loads((lock / "package.json").read_text())["dependencies"]
    # OpenClaw's own plugins are numbered as it is, but not every release has one.
    locked = version == runtime.PINNED or not package.startswith("@openclaw/")
    installer.npm_install(cache, label, folder, lock if locked else {package: f"<={version}"}, "--legacy-peer-deps")
    modules, plugin = folder / "node_modules", folder / "extension"
    (modules / package).rename(plugin)
    if (plugin / "node_modules").is_dir():
        shutil.copytree(plugin / "node_modules", modules, symlinks=True, dirs_exist_ok=True, copy_function=shutil.move)
        shutil.rmtree(plugin / "node_modules")
    # Under OpenClaw's `dist`, Node would take these packages' CommonJS files for modules.
    (plugin / "node_modules").symlink_to(f"{_inside(channel_id)}/node_modules")
    (modules / "openclaw").symlink_to(runtime.CORE)
    if _mend_file(channel_id).exists():
        import_module(f"{__package__}.mends.{channel_id}").mend(folder)
