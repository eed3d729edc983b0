"""Installs Hermes into the cache, as a virtual environment of the Python that every sandbox has."""

import ast
import sys
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

from portside.agents.cache import Cache
from portside.agents.hermes import source
from portside.agents.hermes.runtime import GUEST, LOCKS, PINNED, PYTHON, PYTHON_NAME, TOOLS, folder_of
from portside.errors import Failure
from portside.files import remove_tree
from portside.spec import CA_BUNDLE, PYTHON_FOLDER

_PACKAGES = f"venv/lib/{PYTHON_NAME}/site-packages"
_LOCKED = ("--require-hashes", "--no-deps", "-r")

# Nothing here goes by PYTHONPATH, which the agent's shell would hand on to the user's own Python.
_FILES = {
    "bin/hermes": f'#!/bin/sh\nexec {PYTHON} -IB {GUEST}/command.py "$@"\n',
    "venv/bin/python": f"""#!/bin/bash
export LD_LIBRARY_PATH={PYTHON_FOLDER}/{sys.platlibdir}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}
exec -a {PYTHON} {PYTHON_FOLDER}/bin/python "$@"
""",
    "venv/pyvenv.cfg": f"home = {PYTHON_FOLDER}/bin\ninclude-system-site-packages = false\n",
    # The one kind of install that Hermes neither updates nor checks for updates.
    f"{_PACKAGES}/.install_method": "docker",
    f"{_PACKAGES}/portside.pth": f"import runpy; runpy.run_path('{GUEST}/prelude.py')\n",
}


def install(cache: Cache, version: str, extras: Iterable[str]) -> None:
    core = folder_of(cache.root, version)
    was_there = core.is_dir()
    cache.ensure(core.name, f"Hermes {version}", lambda folder: _build_core(cache, version, folder))
    for extra in extras:
        _install_extra(cache, version, extra)
    try:
        _install_extra(cache, version, TOOLS)
    except (Failure, OSError):
        # What started before an upgrade must still start with no registry. `doctor` says that these are missing.
        if not was_there:
            raise


def _build_core(cache: Cache, version: str, folder: Path) -> None:
    packages = folder / _PACKAGES
    packages.parent.mkdir(parents=True)
    wanted = [*_LOCKED, LOCKS / "core.txt"] if version == PINNED else [source.requirement(cache, version), "aiohttp"]
    cache.install_wheels(f"Hermes {version}", ["--compile-bytecode", *wanted], packages)
    # These scripts name the host's Python.
    remove_tree(packages / "bin")
    # Hermes looks for its data files at the environment's root.
    for data in ("locales", "optional-mcps", "skills", "optional-skills"):
        if (packages / data).is_dir():
            (packages / data).rename(folder / "venv" / data)
    # Some adapters trust certifi's bundle and no other.
    (packages / "certifi/cacert.pem").unlink()
    (packages / "certifi/cacert.pem").symlink_to(CA_BUNDLE)
    (folder / "venv/lib64").symlink_to("lib")
    for name, text in _FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
    for made in ("bin", "venv", "venv/bin", "venv/lib", f"venv/lib/{PYTHON_NAME}"):
        (folder / made).chmod(0o755)


def _install_extra(cache: Cache, version: str, extra: str) -> None:
    label = f"Hermes's {extra} libraries"
    core = folder_of(cache.root, version) / _PACKAGES

    def build(folder: Path) -> None:
        wanted: list[str | Path] = [*_LOCKED, LOCKS / f"{extra}.txt"]
        if version != PINNED:
            pins = folder / "core.txt"
            pins.write_text("".join(f"{each.name}=={each.version}\n" for each in distributions(path=[str(core)])))
            wanted = ["-c", pins, *_requirements(core, extra)]
        cache.install_wheels(label, ["--compile-bytecode", *wanted], folder)

    cache.ensure(folder_of(cache.root, version, extra).name, label, build)


def _requirements(core: Path, extra: str) -> list[str]:
    """Our choice of libraries, at the versions that this Hermes would install for itself."""
    table = core / "tools/lazy_deps.py"
    nodes = ast.walk(ast.parse(table.read_bytes() if table.exists() else ""))
    pins = (str(node.value).partition("==") for node in nodes if isinstance(node, ast.Constant))
    theirs = {name.partition("[")[0]: version for name, _, version in pins if version}
    lines = (LOCKS / f"{extra}.in").read_text().splitlines()
    ours = (line.partition("==") for line in lines if line and not line.startswith("#"))
    return [name + equals + (equals and theirs.get(name.partition("[")[0], version)) for name, equals, version in ours]
