"""The process of a background run. Its order comes from `flows.background`, on stdin."""

import json
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from portside.commands.ui.prompter import TerminalPrompter
from portside.doctor.command import run_doctor
from portside.errors import Failure
from portside.flows.core.context import Context
from portside.flows.notifications import send
from portside.flows.rebuild import rebuild
from portside.services import Services
from portside.store import RunLease

_HANDLERS: dict[str, Callable[..., object]] = {"doctor": run_doctor, "rebuild": rebuild}


def main() -> None:
    order = json.load(sys.stdin)
    arguments, lease = order["arguments"], RunLease(order["run"], order["descriptor"])
    qr_file = arguments.pop("qr_file", None)
    prompter = TerminalPrompter(False, Path(qr_file) if qr_file else None)
    context = Context(
        Services.from_env(), prompter, order["given"], order["verify"], order["yes"], lease, order["accept_gap"]
    )
    # So that being ended undoes a rebuild, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # The run keeps how it failed.
        with suppress(Failure, OSError, KeyboardInterrupt):
            _HANDLERS[order["kind"]](context, **arguments)
    finally:
        context.services.store.runs.release(lease)
        for sandbox_id in order["sandboxes"]:
            send.notify_run_finished(context, lease.run_id, sandbox_id)


if __name__ == "__main__":
    main()
