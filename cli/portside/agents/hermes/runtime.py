"""Which Hermes runs, on which Python, and where it and its libraries are."""

import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from portside.spec import PYTHON_FOLDER, SETTINGS_DIR

PINNED_VERSION = "0.19.0"
LOCKS = Path(__file__).with_name("lock")

FOLDER = "/opt/hermes"
PYTHON = f"{FOLDER}/venv/bin/python"
GUEST = f"{SETTINGS_DIR}/guest"
# The extra with the libraries for MCP, search and reading pages. Every install has it.
TOOLS_EXTRA = "tools"
_EXTRAS = "/opt/hermes-extras"
# agent-browser, which the browser tools call. browser_driver.py has its hash.
DRIVER_VERSION = "0.27.0"
DRIVER_FOLDER = "/opt/agent-browser"

OWN_PYTHON_SUPPORTED = sys.version_info < (3, 14)
# The file in the cache that names the Python chosen for Hermes, when Portside's own does not suit it.
INTERPRETER_FILE = "python-for-hermes.json"
_SEPARATE_PYTHON_DIR = "/opt/hermes-python"


@dataclass(frozen=True)
class Interpreter:
    # Such as python3.12.
    name: str
    executable: str
    # The folder that holds its standard library. It is empty for Portside's own Python, which every sandbox has.
    libraries: str
    platlibdir: str

    @property
    def folder(self) -> str:
        """The folder of this Python inside a sandbox."""
        return _SEPARATE_PYTHON_DIR if self.libraries else PYTHON_FOLDER


def build_command(name: str) -> tuple[str, ...]:
    """Return the command that runs a script of guest/ inside the sandbox."""
    return (PYTHON, "-IB", f"{GUEST}/{name}.py")


def find_interpreter(root: Path) -> Interpreter | None:
    """Return the Python that Hermes runs on, or None if none is chosen yet or the chosen one was uninstalled."""
    if OWN_PYTHON_SUPPORTED:
        return Interpreter(f"python3.{sys.version_info.minor}", sys.executable, "", sys.platlibdir)
    try:
        recorded = Interpreter(**json.loads((root / INTERPRETER_FILE).read_text()))
    except (OSError, ValueError, TypeError):
        return None
    return recorded if Path(recorded.executable).exists() else None


def _read_revision(extra: str) -> str:
    """An extra whose lock changes gets a new revision, so that a cached install of the old lock is not used."""
    file = LOCKS / f"{extra}.revision"
    return file.read_text().strip() if file.exists() else ""


def get_install_dir(root: Path, version: str, extra: str = "") -> Path:
    python = find_interpreter(root)
    # An install holds the path of its Python, so one that was made for Portside's own cannot serve a separate one.
    parts = ["hermes", version, "" if OWN_PYTHON_SUPPORTED else "separate", python.name if python else "", extra]
    return root / "-".join(filter(None, [*parts, _read_revision(extra)]))


def get_driver_dir(root: Path) -> Path:
    return root / f"agent-browser-{DRIVER_VERSION}"


def get_mounts(root: Path, version: str, extras: Iterable[str]) -> dict[str, Path]:
    mounts = {FOLDER: get_install_dir(root, version)}
    mounts |= {f"{_EXTRAS}/{extra}": get_install_dir(root, version, extra) for extra in sorted(extras)}
    if get_driver_dir(root).is_dir():
        mounts[DRIVER_FOLDER] = get_driver_dir(root)
    if (python := find_interpreter(root)) and python.libraries:
        mounts[f"{python.folder}/bin/python"] = Path(python.executable)
        mounts[f"{python.folder}/{python.platlibdir}"] = Path(python.libraries)
    return mounts
