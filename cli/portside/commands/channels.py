"""`portside channels`."""

import time
from typing import TYPE_CHECKING

import click

from portside.commands import options
from portside.commands.options import conclude, flow_context, noted, site
from portside.commands.output import echo, emit, table, wrapped

if TYPE_CHECKING:
    from portside.flows.context import Context
    from portside.flows.invites import Issued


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
    """List a sandbox's channels, their settings and open invites."""
    from portside.flows import reports
    from portside.plan.invites import open_invites

    sandbox = site().store.get(name)
    rows, invites = reports.channel_rows(sandbox), open_invites(sandbox, time.time())
    if noted("json"):
        emit({"channels": rows, "invites": [{"channel": each.channel, "expires": each.expires} for each in invites]})
    elif rows:
        keys = ("id", "state", "bot", "credentials")
        table(("CHANNEL", "STATE", "BOT", "TOKEN"), ([row[key] or "-" for key in keys] for row in rows))
        if settings := [f"{key}={value}" for row in rows for key, value in row["settings"].items()]:
            echo("\n".join(["", *settings]))
        if invites:
            echo("\n".join(["", *(f"An invite to {i.channel} is open until {_local(i.expires)}." for i in invites)]))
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
    """Replace a token or pairing, once the new one is proved."""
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


@channels.command()
@options.name_argument
@options.channel_argument
@click.option("--expires", metavar="TIME", help="How long it lasts, such as 30m or 7d.  [default: 24h]")
@click.option("--no-wait", is_flag=True, help="Print it and return, as without a terminal.")
@click.option("--revoke", is_flag=True, help="End the channel's open invites instead.")
@options.qr_file_option
@options.verify_option
@options.yes_option
@options.non_interactive_option
@options.json_option
def invite(name: str, channel: str, expires: str | None, no_wait: bool, revoke: bool) -> None:
    """Admit one more person, by a link or code that works once.

    They will share the agent's workspace, memory and shell. The invite stays open after this command ends.
    """
    from portside.flows import invites

    context = flow_context()
    if revoke:
        if expires is not None or noted("qr_file"):
            raise click.UsageError("--revoke makes no invite, so it takes no --expires or --qr-file.")
        count = invites.revoke(context, name, channel)
        _conclude(name, channel, bool(count), f"{count} invite{'s' * (count != 1)} revoked")
        return
    issued = invites.issue(context, name, channel, "24h" if expires is None else expires)
    context.prompter.warn("Whoever uses this will share the agent's workspace, memory and shell.")
    if not issued.heard:
        name = issued.sandbox.name
        context.prompter.warn(f"{name} is not running, so it cannot hear the guest.", f"Run `portside start {name}`.")
    if context.prompter.interactive and issued.heard and not no_wait:
        _await_guest(context, issued)
    else:
        _print_invite(context, issued)


def _local(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def _print_invite(context: "Context", issued: "Issued") -> None:
    invite, invitation = issued.invite, issued.invitation
    caption = f"Pass this on. It works once, until {_local(invite.expires)}."
    if noted("qr_file"):
        with context.prompter.showing_code(caption) as show:
            show(invitation.link or issued.code)
    else:
        context.prompter.say(caption)
    if noted("json"):
        document = {"channel": invite.channel, "code": issued.code, "link": invitation.link or None}
        emit(document | {"instruction": invitation.instruction, "expires": invite.expires})
    else:
        echo(wrapped(invitation.instruction))


def _await_guest(context: "Context", issued: "Issued") -> None:
    from portside.flows import invites

    name, invite = issued.sandbox.name, issued.invite
    waiting = "Waiting for the guest. Ctrl-C leaves the invite open."
    try:
        if issued.invitation.link:
            context.prompter.say(waiting)
            caption = f"They scan or open this, then tap Start. Works once, until {_local(invite.expires)}."
            with context.prompter.showing_code(caption) as show:
                show(issued.invitation.link)
                guests = invites.await_guest(context, issued)
        else:
            _print_invite(context, issued)
            context.prompter.say(waiting)
            guests = invites.await_guest(context, issued)
    except KeyboardInterrupt:
        echo(wrapped(f"The invite stays open. `portside channels invite {name} {invite.channel} --revoke` ends it."))
    else:
        echo(wrapped(f"{', '.join(guests)} joined {name} on {invite.channel}. The bot greets them once it is ready."))


COMMANDS = (channels,)
