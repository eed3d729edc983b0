"""Builds onboarding's last message: which bot to greet, and what to try next."""

import shutil
import sys
from dataclasses import replace

from portside import channels
from portside.domain.sandbox import Sandbox
from portside.errors import ProviderFailure
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.deploy import lifecycle
from portside.launch import channel_values
from portside.plan.manifest import ChannelManifest
from portside.supervisor.client.observe import is_unpaired

_NOTE_TIMEOUT = 5.0


def format_welcome(context: Context, sandbox: Sandbox) -> str:
    live = [
        manifest
        for channel in sandbox.plan.active
        if (manifest := channels.load_manifests().get(channel.id)) and not is_unpaired(sandbox, channel.id)
    ]
    bots = " or ".join(f"{_describe_bot(sandbox, manifest)} on {manifest.name}" for manifest in live)
    greeting = f"Say hello to {bots}." if bots else f"Say hello with `portside chat {sandbox.name}`."
    webhooks = [manifest.name for manifest in live if manifest.webhook_path]
    waiting = [f"{name} reaches it only once your public address leads here." for name in webhooks]
    notes = [note for each in live if each.inbox_groups for note in _fetch_group_notes(context, sandbox, each)]
    reboot = filter(None, [lifecycle.describe_reboot_risk(context.services, sandbox)])
    hints = _format_hints(sandbox.name, has_bot=bool(bots))
    return "\n".join([f"{sandbox.name} is ready. {greeting}", *waiting, *notes, *hints, *reboot])


def _fetch_group_notes(context: Context, sandbox: Sandbox, manifest: ChannelManifest) -> list[str]:
    """Return what to do at the provider before the bot joins a group. Empty if the provider is unreachable."""
    values = channel_values.read_live_channels(context.services, sandbox).get(manifest.id)
    if not (context.verify and values):
        return []
    values = channel_values.reveal_values(manifest, values)
    adapter = channels.get_adapter(manifest.id)
    try:
        http = replace(shell_env.make_http(context, sandbox), timeout=_NOTE_TIMEOUT)
        return [each.summary for each in adapter.check_groups(http, values, adapter.verify(http, values), ())]
    except ProviderFailure:
        return []


def _describe_bot(sandbox: Sandbox, manifest: ChannelManifest) -> str:
    """Return the bot's name. For a webhook or a scanned bot, Portside knows only an id that no chat app shows."""
    bot = sandbox.record.bots.get(manifest.id)
    nameless = manifest.webhook_path or manifest.auth_mode == "host-qr"
    return bot.label if bot and bot.label and not nameless else "your bot"


def _format_hints(name: str, *, has_bot: bool) -> list[str]:
    steps = {
        f"portside status {name}": "how it is doing",
        f"portside logs {name} -f": "what it is doing",
        f"portside channels add {name} CHANNEL": "another chat app" if has_bot else "talk to it from a chat app",
    }
    lines = [f"  {command.ljust(max(map(len, steps)))}  {purpose}" for command, purpose in steps.items()]
    fits = not sys.stdout.isatty() or max(map(len, lines)) < shutil.get_terminal_size().columns
    return lines if fits else [f"  {command}" for command in steps]
