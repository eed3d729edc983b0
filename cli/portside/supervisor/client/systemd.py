"""Installs and removes the systemd user unit that runs `portside serve`."""

import hashlib
import os
import pwd
import subprocess
import sys
from pathlib import Path

from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.files import write_private
from portside.paths import get_config_home
from portside.services import Services

_SYSTEMD_RUNNING = Path("/run/systemd/system")
# `loginctl enable-linger` puts a file with the user's name here.
_LINGER_DIR = Path("/var/lib/systemd/linger")
_UNIT = """\
[Unit]
Description=Portside sandbox {name}

[Service]
{variables}
ExecStart={python} -P -m portside serve {name} --unless-stopped
Restart=on-failure
RestartSec=2
# Only the supervisor gets SIGTERM, so that it can let the agent flush.
KillMode=mixed
TimeoutStopSec=45
# By default systemd stops the whole unit when the kernel kills one of its processes for memory.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


def get_unit_name(services: Services, sandbox: Sandbox) -> str:
    """Return a name that depends on the state folder, since two folders may each have a sandbox of this name."""
    return _format_unit_name(services, sandbox.name)


def _format_unit_name(services: Services, name: str) -> str:
    return f"portside-{name}-{hashlib.sha256(bytes(services.store.home)).hexdigest()[:8]}.service"


def _get_unit_dir() -> Path:
    return get_config_home() / "systemd" / "user"


def _get_unit_path(services: Services, sandbox: Sandbox) -> Path:
    return _get_unit_dir() / get_unit_name(services, sandbox)


def list_units(services: Services) -> list[Path]:
    """Return the unit files of this state folder, also those whose sandbox is gone."""
    return sorted(_get_unit_dir().glob(_format_unit_name(services, "*")))


def _quote(text: str) -> str:
    for character, escape in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("\n", "\\n")):
        text = text.replace(character, escape)
    return f'"{text}"'


def is_lingering() -> bool:
    """Return whether systemd runs this user's units from boot, and not only while they are logged in."""
    try:
        return (_LINGER_DIR / pwd.getpwuid(os.getuid()).pw_name).exists()
    except (KeyError, OSError):
        return False


def systemctl(*arguments: str) -> bool:
    command = ["systemctl", "--user", *arguments]
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def is_available() -> bool:
    return systemctl("show", "--property=Version")


def _explain_no_systemd(name: str) -> Failure:
    summary, serve = "No systemd user manager answers here.", f"`portside serve {name} --unless-stopped`"
    remedy = f"Log in as this user directly (not by su), or have another manager run {serve}."
    if sys.platform == "darwin":
        summary = "Autostart needs systemd, which macOS does not have."
        remedy = "Have Docker or Podman start at login, and it restarts the bot. "
        remedy += f"For webhooks and alerts, also have a launchd agent run {serve}."
    elif "microsoft" in os.uname().release.lower() and not _SYSTEMD_RUNNING.is_dir():
        summary = "Autostart needs systemd, which is off in this WSL distribution."
        remedy = "Put `systemd=true` in the boot section of wsl.conf, run `wsl --shutdown` in Windows, then try again."
    elif not _SYSTEMD_RUNNING.is_dir():
        summary = "Autostart needs systemd, which does not run here."
        remedy = f"Have your service manager run {serve}."
    return Failure(summary, remedy)


def install(services: Services, sandbox: Sandbox) -> None:
    if not is_available():
        raise _explain_no_systemd(sandbox.name)
    path = _get_unit_path(services, sandbox)
    path.parent.mkdir(parents=True, exist_ok=True)
    variables = [f"Environment={_quote(f'{name}={value}')}" for name, value in services.build_daemon_env().items()]
    unit = _UNIT.format(name=sandbox.name, variables="\n".join(variables), python=_quote(sys.executable))
    write_private(path, unit.encode())
    if not (systemctl("daemon-reload") and systemctl("enable", "--now", path.name)):
        uninstall(services, sandbox)
        raise Failure(f"systemd did not accept {path.name}.", "`journalctl --user -e` says why.")


def uninstall(services: Services, sandbox: Sandbox) -> None:
    remove_unit(_get_unit_path(services, sandbox))


def remove_unit(path: Path) -> None:
    systemctl("disable", "--now", path.name)
    # Remove the link by hand, in case no manager answered.
    (path.parent / "default.target.wants" / path.name).unlink(missing_ok=True)
    path.unlink(missing_ok=True)
    systemctl("daemon-reload")
