"""Which Hermes runs, and where it and its libraries are."""

import sys
from collections.abc import Iterable
from pathlib import Path

from portside.spec import SETTINGS

PINNED = "0.19.0"
LOCKS = Path(__file__).with_name("lock")

FOLDER = "/opt/hermes"
PYTHON = f"{FOLDER}/venv/bin/python"
GUEST = f"{SETTINGS}/guest"
# The libraries for MCP, search and reading pages. A cache from an earlier release lacks them, and Hermes runs without.
TOOLS = "tools"
_EXTRAS = "/opt/hermes-extras"
PYTHON_NAME = f"python{sys.version_info.major}.{sys.version_info.minor}"


def folder_of(root: Path, version: str, extra: str = "") -> Path:
    return root / "-".join(filter(None, ["hermes", version, PYTHON_NAME, extra]))


def installed(root: Path, version: str, extras: Iterable[str]) -> bool:
    return all(folder_of(root, version, extra).is_dir() for extra in ("", *extras))


def mounts(root: Path, version: str, extras: Iterable[str]) -> dict[str, Path]:
    if folder_of(root, version, TOOLS).is_dir():
        extras = [*extras, TOOLS]
    return {FOLDER: folder_of(root, version), **{f"{_EXTRAS}/{e}": folder_of(root, version, e) for e in sorted(extras)}}
