"""Copies a local wheel or checkout of Hermes into the cache, under a version that includes its hash."""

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
    """Copy the build and return its version. None of its code runs until the install, which is sandboxed."""
    if path.is_dir():
        version = checkout.read_version(path) + _HASH_MARKER + checkout.hash_files(path)
        cache.ensure(_get_folder_name(version), "the Hermes checkout", lambda folder: checkout.pack(path, folder))
    else:
        version = _read_wheel_version(path)
        cache.ensure(_get_folder_name(version), "the Hermes wheel", lambda to: shutil.copyfile(path, to / path.name))
    return version


def _read_wheel_version(wheel: Path) -> str:
    """Return the version with a hash of the wheel's RECORD, so that the same source always gives the same version."""
    match = _WHEEL.fullmatch(wheel.name)
    if not match or not wheel.is_file() or not zipfile.is_zipfile(wheel):
        raise UsageError("That file is not a wheel of Hermes.", checkout.REMEDY, detail=f"{wheel}.")
    try:
        with zipfile.ZipFile(wheel) as archive:
            record = archive.read(next(name for name in archive.namelist() if name.endswith(".dist-info/RECORD")))
    except (zipfile.BadZipFile, StopIteration):
        raise UsageError("The wheel is damaged.", "Download or build it again.", detail=f"{wheel}.") from None
    return match[1] + _HASH_MARKER + hashlib.sha256(b"\n".join(sorted(record.splitlines()))).hexdigest()[:12]


def _get_folder_name(version: str) -> str:
    return f"hermes-{version}-wheel"


def list_folders(root: Path, version: str) -> tuple[Path, ...]:
    return (root / _get_folder_name(version),) if _HASH_MARKER in version else ()


def find_build(cache: AgentCache, version: str) -> Path | None:
    """Return the wheel or the packed checkout of this version, or None if it is one of PyPI's."""
    if _HASH_MARKER not in version:
        return None
    folder = cache.root / _get_folder_name(version)
    build = next((path for pattern in ("*.whl", checkout.ARCHIVE) for path in folder.glob(pattern)), None)
    if build is None:
        remedy = "Name it again: portside agents install hermes --agent-version PATH"
        raise Failure(f"Hermes {version} came from a wheel or checkout, and the cache no longer has it.", remedy)
    return build.absolute()
