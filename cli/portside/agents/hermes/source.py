"""A wheel or checkout that the user names. The cache keeps a copy, under a version that holds its hash."""

import hashlib
import re
import shutil
import zipfile
from pathlib import Path

from portside.agents.cache import AgentCache
from portside.agents.hermes import checkout
from portside.errors import Failure, UsageError

_WHEEL = re.compile(r"hermes_agent-([0-9][0-9A-Za-z.]{0,19})(\+[0-9A-Za-z.]+)?-[\w.-]+\.whl")
_HASH_MARKER = "+sha."


def import_build(cache: AgentCache, path: Path) -> str:
    """None of its code runs here. A checkout is built when it is installed, in a sandbox or in an image's build."""
    if not path.is_dir():
        return _import_wheel(cache, path)
    version = checkout.read_version(path) + _HASH_MARKER + checkout.hash_files(path)
    cache.ensure(
        _get_folder(cache, version).name, f"the checkout at {path}", lambda folder: checkout.pack(path, folder)
    )
    return version


def _import_wheel(cache: AgentCache, wheel: Path) -> str:
    named = _WHEEL.fullmatch(wheel.name)
    if not named or not wheel.is_file() or not zipfile.is_zipfile(wheel):
        raise UsageError(f"{wheel.name} is not a wheel of Hermes.", checkout.REMEDY)
    version = named[1] + _HASH_MARKER + _hash_wheel(wheel)

    def copy(folder: Path) -> None:
        shutil.copyfile(wheel, folder / wheel.name)

    cache.ensure(_get_folder(cache, version).name, wheel.name, copy)
    return version


def _hash_wheel(wheel: Path) -> str:
    """Of its list of files and their hashes, so that the same source gives the same version on another day."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            record = next(name for name in archive.namelist() if name.endswith(".dist-info/RECORD"))
            return hashlib.sha256(b"\n".join(sorted(archive.read(record).splitlines()))).hexdigest()[:12]
    except (zipfile.BadZipFile, StopIteration):
        raise UsageError(f"{wheel.name} is damaged.", "Download or build it again.") from None


def _get_folder(cache: AgentCache, version: str) -> Path:
    return cache.root / f"hermes-{version}-wheel"


def list_folders(root: Path, version: str) -> tuple[Path, ...]:
    return (_get_folder(AgentCache(root), version),) if _HASH_MARKER in version else ()


def find_build(cache: AgentCache, version: str) -> Path | None:
    """Return the wheel or the packed checkout of this version, or None if it is one of PyPI's."""
    if _HASH_MARKER not in version:
        return None
    folder = _get_folder(cache, version)
    kept = next((path for pattern in ("*.whl", checkout.ARCHIVE) for path in folder.glob(pattern)), None)
    if kept is None:
        raise Failure(
            f"Hermes {version} came from a wheel or checkout, and the cache no longer has it.",
            "Name it again: portside agents install hermes --agent-version PATH",
        )
    return kept.absolute()
