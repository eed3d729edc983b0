"""Starts a sandbox's supervisor as a process of its own."""

import atexit
import os
import tempfile
import time
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import IO

from portside.domain.sandbox import Sandbox
from portside.errors import AgentFailure
from portside.files import make_private_dir
from portside.services import Services
from portside.spawn import build_command
from portside.supervisor import protocol
from portside.supervisor.client import systemd

_TIMEOUT = 120
# By sandbox id: a supervisor that waits for its cue, and its stderr.
_prestarted: dict[str, tuple[Popen[bytes], IO[bytes]]] = {}


def prestart(services: Services, sandbox: Sandbox) -> None:
    """Let a supervisor do its slow imports while this command works. Without `spawn`, it exits with this command."""
    with suppress(OSError):
        _prestarted[sandbox.id] = _launch(services, sandbox, "--cued")
        atexit.register(_kill_prestarted, sandbox.id)


def _kill_prestarted(sandbox_id: str) -> None:
    if waiting := _prestarted.pop(sandbox_id, None):
        with waiting[0] as process, waiting[1]:
            process.kill()


def _launch(services: Services, sandbox: Sandbox, *flags: str) -> tuple[Popen[bytes], IO[bytes]]:
    errors = tempfile.TemporaryFile()  # noqa: SIM115
    process = Popen(
        build_command("supervisor", sandbox.id, *flags),
        cwd="/",
        env=services.build_daemon_env(),
        stdin=PIPE if flags else DEVNULL,
        stdout=DEVNULL,
        stderr=errors,
        start_new_session=True,
    )
    return process, errors


def spawn(services: Services, sandbox: Sandbox) -> None:
    """Start the supervisor, through systemd if autostart is on, and wait until it answers."""
    make_private_dir(services.folder(sandbox))
    if sandbox.record.autostart and systemd.systemctl("restart", systemd.get_unit_name(services, sandbox)):
        _wait_until_up(services, sandbox)
        return
    process, errors = _wake_prestarted(sandbox) or _launch(services, sandbox)
    with errors:
        _wait_until_up(services, sandbox, process, errors)


def _wake_prestarted(sandbox: Sandbox) -> tuple[Popen[bytes], IO[bytes]] | None:
    if (waiting := _prestarted.pop(sandbox.id, None)) and (cue := waiting[0].stdin):
        with suppress(BrokenPipeError), cue:
            os.write(cue.fileno(), b"\n")
            return waiting
    return None


def _wait_until_up(
    services: Services, sandbox: Sandbox, process: Popen[bytes] | None = None, errors: IO[bytes] | None = None
) -> None:
    deadline = time.monotonic() + _TIMEOUT
    while protocol.query_status(services.folder(sandbox)) is None:
        if time.monotonic() > deadline or (process and process.poll() is not None):
            output = os.pread(errors.fileno(), 1 << 20, 0).decode(errors="replace") if errors else ""
            summary = f"The supervisor of {sandbox.name} did not start."
            remedy = f"`portside serve {sandbox.name}` runs it in the foreground."
            raise AgentFailure(summary, remedy, detail=output.strip().rpartition("\n")[2])
        time.sleep(0.02)
