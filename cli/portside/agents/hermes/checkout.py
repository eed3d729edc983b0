"""Packs a checkout of Hermes for the cache, and unpacks it for an install.

Upstream's setup.py refuses to build a wheel unless a packager's variable is set, because the wheel lacks the plugins'
manifests and other data. So an install sets the variable, and then adds what the wheel lacks.
"""

import hashlib
import os
import re
import tomllib
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from portside.errors import UsageError
from portside.files import read_text

ARCHIVE = "checkout.zip"
BUILD_VARIABLES = {"HERMES_NIX_BUILD": "1"}
# The folders beside the packages that Hermes reads.
DATA_FOLDERS = ("locales", "optional-mcps", "skills", "optional-skills")
REMEDY = "Name a hermes_agent-*.whl file, or a checkout of hermes-agent."

_NEVER_PACKED = re.compile(r"\.git|\.env|\.?venv|node_modules|__pycache__|.*\.egg-info")
# At the top: a developer's own settings, an earlier build, and large parts that the package does not need.
_NOT_PACKED_AT_TOP = re.compile(r"\..*|build|dist|apps|website|tests")


def read_version(checkout: Path) -> str:
    path = checkout / "pyproject.toml"
    if not path.is_file():
        raise UsageError("That folder has no pyproject.toml.", REMEDY, detail=f"{checkout}.")
    try:
        project = tomllib.loads(read_text(path)).get("project")
    except tomllib.TOMLDecodeError as error:
        summary = "The checkout's pyproject.toml is not valid."
        raise UsageError(summary, "Fix it, then try again.", detail=f"{path}: {error}.") from None
    if not isinstance(project, dict) or not re.fullmatch(r"(?i)hermes[-_.]agent", str(project.get("name"))):
        raise UsageError("That folder is not a checkout of Hermes.", REMEDY, detail=f"{checkout}.")
    version = re.match(r"[0-9][0-9A-Za-z.]{0,19}", str(project.get("version")))
    return version[0] if version else "0"


def hash_files(checkout: Path) -> str:
    """Hash the names and contents, so that the same source always gives the same version."""
    total = hashlib.sha256()
    for name, path in _list_files(checkout):
        total.update(os.fsencode(name) + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return total.hexdigest()[:12]


def pack(checkout: Path, folder: Path) -> None:
    with zipfile.ZipFile(folder / ARCHIVE, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in _list_files(checkout):
            archive.write(path, name)


def _list_files(checkout: Path) -> Iterator[tuple[str, Path]]:
    top = checkout.resolve()
    for folder, folders, files in os.walk(top):
        skipped = [_NEVER_PACKED, *([_NOT_PACKED_AT_TOP] if folder == str(top) else [])]
        wanted = {name for name in (*folders, *files) if not any(rule.fullmatch(name) for rule in skipped)}
        folders[:] = sorted(wanted.intersection(folders))
        for path in (Path(folder, name) for name in sorted(wanted.intersection(files))):
            # A link that leads out would hand one of the user's files to the build.
            if path.is_file() and path.resolve().is_relative_to(top):
                yield str(path.relative_to(top)), path


def unpack(packed: Path, target: Path, is_wanted: Callable[[str], bool] = lambda _: True) -> None:
    with zipfile.ZipFile(packed) as archive:
        for entry in archive.infolist():
            if is_wanted(entry.filename):
                Path(archive.extract(entry, target)).chmod(0o755 if entry.external_attr >> 16 & 0o100 else 0o644)


def add_missing_files(packed: Path, wheel: Path, packages: Path) -> None:
    """Copy from the checkout each file that the installed packages and data folders lack."""
    with zipfile.ZipFile(wheel) as built:
        tops = {name.partition("/")[0] for name in built.namelist() if "/" in name}.union(DATA_FOLDERS)
    unpack(packed, packages, lambda name: name.partition("/")[0] in tops and not (packages / name).exists())
