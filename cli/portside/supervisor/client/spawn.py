"""Starts a sandbox's supervisor as a process of its own."""

import atexit
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import IO

from portside.domain.sandbox import Sandbox
from portside.errors import AgentFailure
from portside.files import make_private_dir
from portside.services import Services
from portside.supervisor import protocol
from portside.supervisor.client import systemd

_TIMEOUT = 120
# By sandbox id: a supervisor that waits for its cue, and its stderr.
_prestarted: dict[str, tuple[subprocess.Popen[bytes], IO[bytes]]] = {}


def build_command(sandbox: Sandbox) -> list[str]:
    return [sys.executable, "-P", "-m", "portside.supervisor", sandbox.id]


def prestart(services: Services, sandbox: Sandbox) -> None:
    """Let a supervisor load the proxy while this command works on. Without `spawn`, it ends with this command."""
    with suppress(OSError):
        _prestarted[sandbox.id] = _launch(services, sandbox, "--cued")
        atexit.register(_kill_prestarted, sandbox.id)


def _kill_prestarted(sandbox_id: str) -> None:
    if sandbox_id in _prestarted:
        process, errors = _prestarted.pop(sandbox_id)
        with process, errors:
            process.kill()


def _launch(services: Services, sandbox: Sandbox, *flags: str) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    errors = tempfile.TemporaryFile()  # noqa: SIM115
    process = subprocess.Popen(
        [*build_command(sandbox), *flags],
        cwd="/",
        env=services.build_daemon_env(),
        stdin=subprocess.PIPE if flags else subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=errors,
        start_new_session=True,
    )
    return process, errors


def spawn(services: Services, sandbox: Sandbox) -> None:
    """Return once it answers."""
    make_private_dir(services.folder(sandbox))
    if sandbox.record.autostart and systemd.systemctl("restart", systemd.get_unit_name(services, sandbox)):
        if not _wait_until_up(services, sandbox, None):
            raise _build_start_error(sandbox, "")
        return
    process, errors = _wake_prestarted(sandbox) or _launch(services, sandbox)
    with errors:
        if not _wait_until_up(services, sandbox, process):
            errors.seek(0)
            raise _build_start_error(sandbox, "".join(errors.read().decode(errors="replace").strip().splitlines()[-1:]))


def _wake_prestarted(sandbox: Sandbox) -> tuple[subprocess.Popen[bytes], IO[bytes]] | None:
    waiting = _prestarted.pop(sandbox.id, None)
    if waiting is None or waiting[0].stdin is None:
        return None
    try:
        with waiting[0].stdin as cue:
            cue.write(b"\n")
    except BrokenPipeError:
        return None
    return waiting


def _wait_until_up(services: Services, sandbox: Sandbox, process: subprocess.Popen[bytes] | None) -> bool:
    deadline = time.monotonic() + _TIMEOUT
    while protocol.query_status(services.folder(sandbox)) is None:
        if time.monotonic() > deadline or (process and process.poll() is not None):
            return False
        time.sleep(0.02)
    return True


def _build_start_error(sandbox: Sandbox, last_line: str) -> AgentFailure:
    return AgentFailure(
        f"The supervisor of {sandbox.name} did not start. {last_line}".strip(),
        f"`portside serve {sandbox.name}` runs it in the foreground.",
    )
