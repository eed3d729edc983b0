"""Kubernetes and etcd from conda-forge, in the tests' cache."""

import shutil
import subprocess

from portside.agents.cache import AgentCache
from tests.support.rigs.rig import CACHE

VERSION = "1.34"
FOLDER = CACHE / f"kubernetes-{VERSION}"
BIN = FOLDER / "bin"
PACKAGES = [*(f"kubernetes-{part}={VERSION}" for part in ("server", "node", "client")), "etcd=3"]


def install():
    AgentCache(CACHE).ensure(FOLDER.name, "Kubernetes", _fetch)


def _fetch(folder):
    if not shutil.which("micromamba"):
        raise SystemExit(
            "The Kubernetes rig installs its programs with micromamba, which is not on PATH.\n"
            "Install it (https://mamba.readthedocs.io), then try again."
        )
    # micromamba refuses a folder that exists. The programs find their libraries by relative paths, so they can move.
    prefix = folder / "prefix"
    command = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels"]
    if subprocess.run([*command, "--channel=conda-forge", *PACKAGES], check=False).returncode:
        raise SystemExit(f"micromamba could not install Kubernetes {VERSION}. Check that conda-forge can be reached.")
    for name in ("bin", "lib"):
        (prefix / name).rename(folder / name)
    shutil.rmtree(prefix)
