"""Hands a run to a process of its own, which outlives the terminal."""

import json
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from portside.domain.runs import RunKind
from portside.domain.sandbox import Sandbox
from portside.flows.core.context import Context
from portside.flows.core.recorder import build_opening
from portside.flows.notifications import send


def detach(context: Context, kind: RunKind, sandbox: Sandbox | None, arguments: Mapping[str, Any]) -> str:
    """Return the run's id. With no sandbox, it concerns them all."""
    store = context.services.store
    concerned = [sandbox] if sandbox else list(store.list_readable())
    suggestion = send.suggest_notify(context, concerned[0]) if len(concerned) == 1 else ""
    lease = store.runs.begin(concerned, kind, build_opening(kind, sandbox.name if sandbox else None), background=True)
    order = {
        "kind": kind,
        "run": lease.run_id,
        "descriptor": lease.descriptor,
        "sandboxes": [each.id for each in concerned],
        "arguments": dict(arguments),
        # Through a pipe, since it holds tokens, and an --env-file may not be readable twice.
        "given": dict(context.env),
        "verify": context.verify,
        "yes": context.assume_yes,
        "accept_gap": context.accept_unenforced,
    }
    worker = subprocess.Popen(
        [sys.executable, "-P", "-m", "portside.workers.background_run"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[lease.descriptor],
        start_new_session=True,
    )
    assert worker.stdin
    # A worker that dies at once leaves an interrupted run, which says so.
    with suppress(BrokenPipeError), worker.stdin:
        worker.stdin.write(json.dumps(order).encode())
    context.prompter.say(f"Running in the background. To see how it goes: portside runs show {lease.run_id}")
    context.prompter.say(suggestion)
    return lease.run_id
