"""A systemd user unit round `serve`."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from portside.errors import Failure
from portside.files import write_private
from portside.plan.sandbox import Sandbox
from portside.supervisor.site import Site


def unit_name(site: Site, sandbox: Sandbox) -> str:
    """Two state folders may each have a sandbox of this name."""
    return f"portside-{sandbox.name}-{hashlib.sha256(bytes(site.store.home)).hexdigest()[:8]}.service"


def _unit_file(site: Site, sandbox: Sandbox) -> Path:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return folder / "systemd" / "user" / unit_name(site, sandbox)


def _quoted(text: str) -> str:
    for character, escape in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("\n", "\\n")):
        text = text.replace(character, escape)
    return f'"{text}"'


def unit_text(site: Site, sandbox: Sandbox) -> str:
    variables = [f"Environment={_quoted(f'{name}={value}')}" for name, value in site.service_environment().items()]
    lines = [
        "[Unit]",
        f"Description=Portside sandbox {sandbox.name}",
        "",
        "[Service]",
        *variables,
        f"ExecStart={_quoted(sys.executable)} -P -m portside serve {sandbox.name} --unless-stopped",
        "Restart=on-failure",
        "RestartSec=2",
        "# Only the supervisor gets SIGTERM, so that it can let the agent flush.",
        "KillMode=mixed",
        "TimeoutStopSec=45",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return "\n".join(lines) + "\n"


def systemctl(*arguments: str) -> bool:
    try:
        done = subprocess.run(
            ["systemctl", "--user", *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0


def available() -> bool:
    return systemctl("show", "--property=Version")


def install(site: Site, sandbox: Sandbox) -> None:
    if not available():
        raise Failure(
            "No systemd user manager answers here.",
            f"Log in as this user directly (not by su), or have another manager run `portside serve {sandbox.name}`.",
        )
    path = _unit_file(site, sandbox)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_private(path, unit_text(site, sandbox).encode())
    if not (systemctl("daemon-reload") and systemctl("enable", "--now", path.name)):
        uninstall(site, sandbox)
        raise Failure(f"systemd did not take {path.name}.", "`journalctl --user -e` says why.")


def uninstall(site: Site, sandbox: Sandbox) -> None:
    path = _unit_file(site, sandbox)
    systemctl("disable", "--now", path.name)
    # For when no manager answered.
    (path.parent / "default.target.wants" / path.name).unlink(missing_ok=True)
    path.unlink(missing_ok=True)
    systemctl("daemon-reload")
