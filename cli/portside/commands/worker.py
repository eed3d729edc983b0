"""The process of a background run. Its order comes from `flows.background`, on stdin."""

import json
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from portside.commands.terminal import Terminal
from portside.doctor.diagnosis import diagnose
from portside.errors import Failure
from portside.flows import notices
from portside.flows.context import Context
from portside.flows.rebuild import rebuild
from portside.store import Lease
from portside.supervisor.site import Site

_WORK: dict[str, Callable[..., object]] = {"doctor": diagnose, "rebuild": rebuild}


def main() -> None:
    order = json.load(sys.stdin)
    arguments, lease = order["arguments"], Lease(order["run"], order["descriptor"])
    qr_file = arguments.pop("qr_file", None)
    prompter = Terminal(False, Path(qr_file) if qr_file else None)
    context = Context(Site.here(), prompter, order["given"], order["verify"], order["yes"], lease, order["accept_gap"])
    # So that being ended undoes a rebuild, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # The run keeps how it failed.
        with suppress(Failure, OSError, KeyboardInterrupt):
            _WORK[order["kind"]](context, **arguments)
    finally:
        context.site.store.runs.release(lease)
        for sandbox_id in order["sandboxes"]:
            notices.announce(context, lease.run_id, sandbox_id)


if __name__ == "__main__":
    main()
