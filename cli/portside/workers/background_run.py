"""Carries out a run that `flows.notifications.background` has begun, then sends its notices."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from portside import debug
from portside.commands.ui.prompter import TerminalPrompter
from portside.doctor.command import run_doctor
from portside.errors import Failure
from portside.flows.core.context import Context
from portside.flows.notifications import send
from portside.flows.rebuild import rebuild
from portside.services import Services
from portside.store import RunLease

_HANDLERS: dict[str, Callable[..., object]] = {"doctor": run_doctor, "rebuild": rebuild}


def main(kind: str, run_id: str, lock: int, sandbox_ids: list[str], arguments: dict[str, Any], **options: Any) -> None:
    qr_file, lease = arguments.pop("qr_file", None), RunLease(run_id, lock)
    prompter = TerminalPrompter(False, Path(qr_file) if qr_file else None)
    context = Context(Services.from_env(), prompter, lease=lease, **options)
    # SIGTERM undoes a rebuild, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    debug.log(f"Background {kind}, run {run_id}")
    try:
        _HANDLERS[kind](context, **arguments)
    except (Failure, OSError, KeyboardInterrupt) as error:
        # The handler has recorded the failure with the run.
        debug.log_error(error)
    except Exception as error:
        debug.log_error(error)
        raise
    finally:
        context.services.store.runs.release(lease)
        for sandbox_id in sandbox_ids:
            send.notify_run_finished(context, run_id, sandbox_id)
