"""A wheel or checkout that the user names. The cache keeps the wheel, under a version that holds its hash."""

import hashlib
import re
import shutil
import tempfile
import zipfile
from pathlib import Path

from portside.agents.cache import Cache
from portside.errors import BadInput, Failure

_WHEEL = re.compile(r"hermes_agent-([0-9][0-9A-Za-z.]{0,19})(\+[0-9A-Za-z.]+)?-[\w.-]+\.whl")
_MARK = "+sha."
_REMEDY = "Name a hermes_agent-*.whl file, or a checkout of hermes-agent."
_NOT_BUILT_FROM = shutil.ignore_patterns(".git", ".venv", "venv", "node_modules", "__pycache__", "*.egg-info")


def adopt(cache: Cache, path: Path) -> str:
    if not path.is_dir():
        return _keep(cache, path)
    if not (path / "pyproject.toml").is_file():
        raise BadInput(f"{path} has no pyproject.toml.", _REMEDY)
    with tempfile.TemporaryDirectory() as scratch:
        # A build writes into its source, and picks up what an earlier one left there.
        copy = shutil.copytree(path, Path(scratch, "source"), symlinks=True, ignore=_NOT_BUILT_FROM)
        shutil.rmtree(copy / "build", ignore_errors=True)
        return _keep(cache, cache.build_wheel(f"the checkout at {path}", copy, Path(scratch, "wheel")))


def _keep(cache: Cache, wheel: Path) -> str:
    named = _WHEEL.fullmatch(wheel.name)
    if not named or not wheel.is_file() or not zipfile.is_zipfile(wheel):
        raise BadInput(f"{wheel.name} is not a wheel of Hermes.", _REMEDY)
    version = named[1] + _MARK + _digest(wheel)

    def copy(folder: Path) -> None:
        shutil.copyfile(wheel, folder / wheel.name)

    cache.ensure(_folder(cache, version).name, wheel.name, copy)
    return version


def _digest(wheel: Path) -> str:
    """Of its list of files and their hashes, so that the same source gives the same version on another day."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            record = next(name for name in archive.namelist() if name.endswith(".dist-info/RECORD"))
            return hashlib.sha256(b"\n".join(sorted(archive.read(record).splitlines()))).hexdigest()[:12]
    except (zipfile.BadZipFile, StopIteration):
        raise BadInput(f"{wheel.name} is damaged.", "Download or build it again.") from None


def _folder(cache: Cache, version: str) -> Path:
    return cache.root / f"hermes-{version}-wheel"


def folders(root: Path, version: str) -> tuple[Path, ...]:
    return (_folder(Cache(root), version),) if _MARK in version else ()


def requirement(cache: Cache, version: str) -> str:
    if _MARK not in version:
        return f"hermes-agent[anthropic]=={version}"
    wheel = next(_folder(cache, version).glob("*.whl"), None)
    if wheel is None:
        raise Failure(
            f"Hermes {version} came from a wheel or checkout, and the cache no longer has it.",
            "Name it again: portside agents install hermes --agent-version PATH",
        )
    return f"hermes-agent[anthropic] @ {wheel.absolute().as_uri()}"
