"""Hands a run to a process of its own, which outlives the terminal."""

from collections.abc import Mapping
from typing import Any

from portside.domain.runs import RunKind
from portside.domain.sandbox import Sandbox
from portside.flows.core.context import Context
from portside.flows.core.recorder import build_opening
from portside.flows.notifications import send
from portside.spawn import start_worker


def detach(context: Context, kind: RunKind, sandbox: Sandbox | None, arguments: Mapping[str, Any]) -> str:
    """Start a run in the background, and return its id. With no sandbox, the run covers all of them."""
    store = context.services.store
    sandboxes = [sandbox] if sandbox else list(store.list_readable())
    suggestion = send.suggest_notify(context, sandboxes[0]) if len(sandboxes) == 1 else ""
    lease = store.runs.begin(sandboxes, kind, build_opening(kind, sandbox.name if sandbox else None), background=True)
    payload = {
        "kind": kind,
        "run_id": lease.run_id,
        "lock": lease.descriptor,
        "sandbox_ids": [each.id for each in sandboxes],
        "arguments": arguments,
        # The worker cannot read these itself, since an --env-file may be readable only once.
        "env": context.env,
        "verify": context.verify,
        "assume_yes": context.assume_yes,
        "accept_unenforced": context.accept_unenforced,
    }
    # If the worker dies at once, its run shows as interrupted.
    start_worker("background_run", payload, None, [lease.descriptor])
    context.prompter.say(f"Running in the background. To see how it goes: portside runs show {lease.run_id}")
    context.prompter.say(suggestion)
    return lease.run_id
