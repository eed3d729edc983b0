"""Offers to start the imported bots, once the programs that they replace have let go of their tokens."""

from collections.abc import Sequence

from portside import agents, channels
from portside.domain.conflicts import list_claims
from portside.domain.sandbox import Sandbox
from portside.errors import Failure, ProviderFailure
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.deploy import lifecycle
from portside.launch import channel_values

# With more sandboxes than this, a question for each would be a chore.
_MAX_OFFERED = 8


def offer_starts(context: Context, sandboxes: Sequence[Sandbox]) -> tuple[list[Sandbox], bool]:
    """Start each sandbox that the user wants started. Return the others, and whether a start failed."""
    waiting, failed = [], False
    for sandbox in sandboxes:
        can_offer = len(sandboxes) <= _MAX_OFFERED and agents.find(sandbox.agent) and not sandbox.is_onboarding
        try:
            if can_offer and _confirm_start(context, sandbox) and wait_for_old_bot(context, sandbox):
                lifecycle.start(context, sandbox.name)
                context.prompter.done(f"{sandbox.name} is running.")
                continue
        except Failure as failure:
            context.warn(failure.reword(prefix=f"{sandbox.name} is imported, but its start failed. "))
            failed = True
        waiting.append(sandbox)
    return waiting, failed


def _confirm_start(context: Context, sandbox: Sandbox) -> bool:
    advice = " Stop the old bot first." if channel_values.list_supported(sandbox) else ""
    return context.prompter.confirm(f"Start {sandbox.name} now?{advice}", True)


def wait_for_old_bot(context: Context, sandbox: Sandbox) -> bool:
    """Return True once no other program is seen to read the bot's messages, or False if the user gives up.

    Each look interrupts the old bot's poll, so the next one waits for the user.
    """
    labels = {
        "check": "I have stopped it: check again",
        "start": "I have stopped it: start without checking",
        "later": "Start later",
    }
    while name := _find_polled_channel(context, sandbox):
        remedy = "Stop it, and any service that restarts it. Two programs on one token take each other's messages."
        context.prompter.warn(f"The old bot is still reading its {name} messages.", remedy)
        if (answer := context.prompter.choose("What now?", labels)) != "check":
            return answer == "start"
    return True


def _find_polled_channel(context: Context, sandbox: Sandbox) -> str:
    """Return the name of a channel that another program polls. One program has all the bots, so one is asked."""
    services = context.services
    conflicts = services.store.find_conflicts(sandbox.id, list_claims(sandbox, channels.load_manifests()))
    if any(conflict.kind == "matching-token" for conflict in conflicts):
        # A look would interrupt that other sandbox, and the start names it.
        return ""
    for channel_id, values in channel_values.read_live_channels(services, sandbox).items():
        manifest, http = channels.get_manifest(channel_id), shell_env.make_http(context, sandbox)
        try:
            with context.prompter.working(f"Listening for the old bot on {manifest.name}, for under a minute"):
                polled = channels.get_adapter(channel_id).is_polled(
                    http, channel_values.reveal_values(manifest, values)
                )
        except ProviderFailure as failure:
            context.prompter.warn(
                f"Cannot tell whether the old bot still runs. {failure.summary}", detail=failure.detail
            )
            continue
        if polled is not None:
            return manifest.name if polled else ""
    return ""
