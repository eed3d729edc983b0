"""Finds bubblewrap, and explains why it does not work on this host."""

import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from portside.errors import Failure

_APPARMOR_SYSCTL = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_NIXOS_MARKER = Path("/etc/NIXOS")
_CANNOT_RUN = re.compile(r"execvp|error while loading shared libraries")
_UBUNTU_REMEDY = """Ubuntu restricts user namespaces. Allow them for bubblewrap alone, once:
  sudo apt install apparmor-profiles
  sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"""
_GENERAL_REMEDY = (
    "Allow unprivileged user namespaces (sysctl user.max_user_namespaces and kernel.unprivileged_userns_clone). "
    "A container has to allow them too."
)


def find_bwrap() -> str:
    if sys.platform != "linux":
        raise Failure("The bubblewrap engine needs Linux.", "Run Portside on a Linux host.")
    if _NIXOS_MARKER.exists():
        summary = "The bubblewrap engine runs agents on the host's /usr and /bin, and NixOS keeps no programs there."
        remedy = "Use `--engine podman` or `--engine docker`."
        raise Failure(summary, remedy)
    if (found := shutil.which("bwrap")) is None:
        raise Failure("bubblewrap is not installed.", "Install it: sudo apt install bubblewrap")
    return found


@cache
def supports(option: str) -> bool:
    return option in subprocess.run([find_bwrap(), "--help"], capture_output=True, text=True, check=False).stdout


def explain_error(message: str, apparmor_sysctl: Path = _APPARMOR_SYSCTL) -> Failure:
    if _CANNOT_RUN.search(message):
        return Failure(
            "Portside's Python cannot run in a sandbox.",
            "Install Portside with the system's Python or with `uv tool install --managed-python`, "
            "or use `--engine podman` or `--engine docker`.",
            detail=f"{sys.executable}: {message}",
        )
    restricted = apparmor_sysctl.exists() and apparmor_sysctl.read_text().strip() == "1"
    remedy = _UBUNTU_REMEDY if restricted else _GENERAL_REMEDY
    return Failure("bubblewrap cannot make a sandbox here.", remedy, detail=message)
