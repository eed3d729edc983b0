"""What onboarding says last: whom to greet, and what to try next."""

import shutil
import sys
from dataclasses import replace

from portside import channels
from portside.errors import ProviderFailure
from portside.flows import host, lifecycle
from portside.flows.context import Context
from portside.plan.manifest import Manifest
from portside.plan.sandbox import Sandbox
from portside.supervisor import wiring
from portside.supervisor.observe import is_unpaired

_NOTE_SECONDS = 5.0


def welcome(context: Context, sandbox: Sandbox) -> str:
    live = [
        manifest
        for channel in sandbox.plan.active
        if (manifest := channels.manifests().get(channel.id)) and not is_unpaired(sandbox, channel.id)
    ]
    bots = " or ".join(f"{_found_as(sandbox, manifest)} on {manifest.name}" for manifest in live)
    greeting = f"Say hello to {bots}." if bots else "It has no active channel yet."
    waiting = [
        f"{each.name} reaches it only once your public address leads here." for each in live if each.webhook_path
    ]
    notes = [note for each in live if each.inbox_groups for note in _group_notes(context, sandbox, each)]
    reboot = filter(None, [lifecycle.reboot_warning(context.site, sandbox)])
    return "\n".join([f"{sandbox.name} is ready. {greeting}", *waiting, *notes, *_hints(sandbox.name), *reboot])


def _group_notes(context: Context, sandbox: Sandbox, manifest: Manifest) -> list[str]:
    """Return what to do at the provider before the bot joins a group. Empty if the provider cannot be asked."""
    values = wiring.live_channels(context.site, sandbox).get(manifest.id)
    if not (context.verify and values):
        return []
    behaviour = channels.behaviour(manifest.id)
    try:
        http = replace(host.http_for(context, sandbox), timeout=_NOTE_SECONDS)
        return [each.message for each in behaviour.review_groups(http, values, behaviour.prove(http, values), ())]
    except ProviderFailure:
        return []


def _found_as(sandbox: Sandbox, manifest: Manifest) -> str:
    """A webhook's bot, and one that a scan has made, are known to Portside only by an id that no chat app shows."""
    bot = sandbox.record.bots.get(manifest.id)
    nameless = manifest.webhook_path or manifest.auth_mode == "host-qr"
    return bot.label if bot and bot.label and not nameless else "your bot"


def _hints(name: str) -> list[str]:
    steps = {
        f"portside status {name}": "how it is doing",
        f"portside logs {name} -f": "what it is doing",
        f"portside channels add {name} CHANNEL": "another chat app",
    }
    lines = [f"  {command.ljust(max(map(len, steps)))}  {purpose}" for command, purpose in steps.items()]
    fits = not sys.stdout.isatty() or max(map(len, lines)) < shutil.get_terminal_size().columns
    return lines if fits else [f"  {command}" for command in steps]
