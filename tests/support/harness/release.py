"""Portside 0.3.0 as a user installed it, from this clone's history, and its upgrade to a wheel of the working tree."""

import os
import shutil
import subprocess
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

from uv import find_uv_bin

from tests.support.harness.user import PLUGINS, ROOT

COMMIT = "a1ae67c"
FOLDER = ROOT / ".cache" / "release-0.3.0"


def _uv(*arguments, offline=True):
    variables = {"UV_CACHE_DIR": str(FOLDER / "uv"), "UV_SYSTEM_CERTS": "1", "UV_OFFLINE": str(int(offline))}
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True, env=os.environ | variables)


def _install_release(folder, **options):
    _uv("venv", "--python", "/usr/bin/python3", folder / "venv", **options)
    _uv("pip", "install", "--link-mode=copy", "--python", folder / "venv", f"git+file://{ROOT}@{COMMIT}", **options)


def _install_working_tree(folder, **options):
    _uv("build", "--wheel", "--python", folder / "venv", "--out-dir", folder / "dist", ROOT, **options)
    (wheel,) = folder.glob("dist/*.whl")
    _uv("pip", "install", "--link-mode=copy", "--python", folder / "venv", wheel, **options)


def download():
    """Fetch both versions' libraries, and have 0.3.0 install the real agents in a cache of its own."""
    with tempfile.TemporaryDirectory() as name:
        _install_release(Path(name), offline=False)
        for agent in ("hermes", "openclaw"):
            command = [f"{name}/venv/bin/portside", "agents", "install", agent, "--channel=telegram"]
            variables = {"PORTSIDE_HOME": f"{name}/state", "PORTSIDE_CACHE": str(FOLDER / "agents")}
            subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
        _install_working_tree(Path(name), offline=False)


def install(user, agent):
    """Give the user 0.3.0, with its tiny agent and a copy of what it installed for `agent`."""
    assert FOLDER.is_dir(), "`scripts/test --long` downloads what this test needs. It needs a clone with its history."
    _install_release(user.folder)
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", f"{COMMIT}:tests/harness/plugins"])
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(user.folder / "plugins", filter="data")
    (cache := user.folder / "cache").mkdir()
    for pattern in (f"{agent}-*", *(["node-*"] if agent == "openclaw" else [])):
        for folder in (FOLDER / "agents").glob(pattern):
            shutil.copytree(folder, cache / folder.name, symlinks=True)
    user.program = [str(user.folder / "venv/bin/portside")]
    user.environment |= {"PORTSIDE_CACHE": str(cache), "PYTHONPATH": str(user.folder / "plugins")}


def upgrade(user):
    _install_working_tree(user.folder)
    shutil.copytree(PLUGINS, user.folder / "plugins", dirs_exist_ok=True)
