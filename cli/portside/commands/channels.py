"""`portside channels`."""

import click

from portside.commands import options
from portside.commands.options import conclude, flow_context, noted, site
from portside.commands.output import echo, emit, table


@click.group()
def channels() -> None:
    """Add, stop and change channels, with no rebuild."""


def _conclude(name: str, channel: str, changed: bool, outcome: str) -> None:
    sandbox, channel = site().store.get(name), channel.strip().lower()
    done = f"{channel} on {sandbox.name}: {outcome}."
    conclude(name, done if changed else f"{channel} on {sandbox.name}: nothing to change.", changed=changed)


@channels.command("list")
@options.name_argument
@options.json_option
def list_channels(name: str) -> None:
    """List a sandbox's channels and their settings."""
    from portside.flows import reports

    sandbox = site().store.get(name)
    rows = reports.channel_rows(sandbox)
    if noted("json"):
        emit({"channels": rows})
    elif rows:
        keys = ("id", "state", "bot", "credentials")
        table(("CHANNEL", "STATE", "BOT", "TOKEN"), ([row[key] or "-" for key in keys] for row in rows))
        if settings := [f"{key}={value}" for row in rows for key, value in row["settings"].items()]:
            echo("\n".join(["", *settings]))
    else:
        echo(f"{sandbox.name} has no channel. `portside channels add {sandbox.name} telegram` adds one.")


@channels.command()
@options.name_argument
@options.channel_argument
@options.qr_file_option
@options.asking
def add(name: str, channel: str) -> None:
    """Connect one more channel."""
    from portside.flows import channels

    _conclude(name, channel, channels.add(flow_context(), name, channel), "added")


@channels.command()
@options.name_argument
@options.channel_argument
@options.asking
def remove(name: str, channel: str) -> None:
    """Remove a channel, with its token, hosts and pairing."""
    from portside.flows import channels

    _conclude(name, channel, channels.remove(flow_context(), name, channel), "removed")


@channels.command()
@options.name_argument
@options.channel_argument
@options.qr_file_option
@options.asking
def start(name: str, channel: str) -> None:
    """Start a stopped channel again."""
    from portside.flows import channels

    _conclude(name, channel, channels.start(flow_context(), name, channel), "started")


@channels.command()
@options.name_argument
@options.channel_argument
@options.asking
def stop(name: str, channel: str) -> None:
    """Stop a channel at once, keeping its token and settings."""
    from portside.flows import channels

    _conclude(name, channel, channels.stop(flow_context(), name, channel), "stopped")


@channels.command()
@options.name_argument
@options.channel_argument
@options.qr_file_option
@options.asking
def rotate(name: str, channel: str) -> None:
    """Replace a channel's token or pairing, once the new one is proved."""
    from portside.channels import manifest
    from portside.flows import channels

    changed = channels.rotate(flow_context(), name, channel)
    _conclude(name, channel, changed, "paired" if manifest(channel).pairs_inside else "the new token is in use")


@channels.command("set")
@options.name_argument
@options.channel_argument
@click.argument("assignments", nargs=-1, required=True, metavar="KEY=VALUE...")
@options.verify_option
@options.json_option
def set_settings(name: str, channel: str, assignments: tuple[str, ...]) -> None:
    """Change a channel's settings.

    For example: portside channels set ada telegram TELEGRAM_ALLOWED_IDS=42,43

    An empty value goes back to the default.
    """
    from portside.flows import channels

    _conclude(name, channel, channels.set_settings(flow_context(), name, channel, assignments), "settings changed")


COMMANDS = (channels,)
