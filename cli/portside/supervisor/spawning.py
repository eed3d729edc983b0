"""Starts a sandbox's supervisor as a process of its own."""

import atexit
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import IO

from portside.errors import AgentFailure
from portside.files import private_folder
from portside.plan.sandbox import Sandbox
from portside.supervisor import control, service
from portside.supervisor.site import Site

_PATIENCE = 120
# By sandbox id: a supervisor that waits for its cue, and its stderr.
_waiting: dict[str, tuple[subprocess.Popen[bytes], IO[bytes]]] = {}


def command(sandbox: Sandbox) -> list[str]:
    return [sys.executable, "-P", "-m", "portside.supervisor", sandbox.id]


def warm_up(site: Site, sandbox: Sandbox) -> None:
    """Let a supervisor load the proxy while this command works on. Without `spawn`, it ends with this command."""
    with suppress(OSError):
        _waiting[sandbox.id] = _launch(site, sandbox, "--cued")
        atexit.register(_dismiss, sandbox.id)


def _dismiss(sandbox_id: str) -> None:
    if sandbox_id in _waiting:
        process, errors = _waiting.pop(sandbox_id)
        with process, errors:
            process.kill()


def _launch(site: Site, sandbox: Sandbox, *flags: str) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    errors = tempfile.TemporaryFile()  # noqa: SIM115
    process = subprocess.Popen(
        [*command(sandbox), *flags],
        cwd="/",
        env=site.service_environment(),
        stdin=subprocess.PIPE if flags else subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=errors,
        start_new_session=True,
    )
    return process, errors


def spawn(site: Site, sandbox: Sandbox) -> None:
    """Return once it answers."""
    private_folder(site.folder(sandbox))
    if sandbox.record.autostart and service.systemctl("restart", service.unit_name(site, sandbox)):
        if not _answers(site, sandbox, None):
            raise _did_not_start(sandbox, "")
        return
    process, errors = _cued(sandbox) or _launch(site, sandbox)
    with errors:
        if not _answers(site, sandbox, process):
            errors.seek(0)
            raise _did_not_start(sandbox, "".join(errors.read().decode(errors="replace").strip().splitlines()[-1:]))


def _cued(sandbox: Sandbox) -> tuple[subprocess.Popen[bytes], IO[bytes]] | None:
    waiting = _waiting.pop(sandbox.id, None)
    if waiting is None or waiting[0].stdin is None:
        return None
    try:
        with waiting[0].stdin as cue:
            cue.write(b"\n")
    except BrokenPipeError:
        return None
    return waiting


def _answers(site: Site, sandbox: Sandbox, process: subprocess.Popen[bytes] | None) -> bool:
    deadline = time.monotonic() + _PATIENCE
    while control.status(site.folder(sandbox)) is None:
        if time.monotonic() > deadline or (process and process.poll() is not None):
            return False
        time.sleep(0.02)
    return True


def _did_not_start(sandbox: Sandbox, last_words: str) -> AgentFailure:
    return AgentFailure(
        f"The supervisor of {sandbox.name} did not start. {last_words}".strip(),
        f"`portside serve {sandbox.name}` runs it in the foreground.",
    )
