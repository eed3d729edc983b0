"""`portside channels`."""

import time
from typing import TYPE_CHECKING

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, get_services, print_result
from portside.commands.ui.codes import print_code
from portside.commands.ui.output import echo, format_time, print_json, print_table, print_text
from portside.domain.wording import pluralize

if TYPE_CHECKING:
    from portside.flows.channels.invites import CreatedInvite
    from portside.flows.core.context import Context

_PASS_ON = "Pass this on."


@click.group()
def channels() -> None:
    """Connect chat apps (channels) to a sandbox, and manage them.

    A CHANNEL such as telegram is that app's first account, and telegram:work is a further one.
    """


def _print_result(name: str, channel: str, changed: bool, result: str) -> None:
    subject = f"{channel.strip().lower()} on {get_services().store.get(name).name}"
    print_result(name, f"{subject}: {result if changed else 'nothing to change'}.", changed=changed)


@channels.command("list")
@options.name_argument
@options.json_option
def list_channels(name: str) -> None:
    """List a sandbox's channels, their settings and open invites."""
    from portside.domain.invites import list_open_invites
    from portside.flows import reports
    from portside.plan.types import to_own_variable

    sandbox = get_services().store.get(name)
    rows, invites = reports.list_channels(sandbox), list_open_invites(sandbox, time.time())
    if get_option("json"):
        open_invites = [{"channel": invite.channel, "expires": invite.expires} for invite in invites]
        print_json({"channels": rows, "invites": open_invites})
    elif rows:
        keys = ("id", "state", "bot", "credentials")
        print_table(("CHANNEL", "STATE", "BOT", "TOKEN"), ([row[key] or "-" for key in keys] for row in rows))
        settings = [
            f"{to_own_variable(key, row['id'])}={text}" for row in rows for key, text in row["settings"].items()
        ]
        notes = [f"An invite to {invite.channel} is open until {format_time(invite.expires)}." for invite in invites]
        for lines in filter(None, (settings, notes)):
            echo("\n".join(["", *lines]))
    else:
        print_text(f"{sandbox.name} has no channel. `portside channels add {sandbox.name} telegram` adds one.")


@channels.command()
@options.name_and_channel_arguments
@options.qr_file_option
@options.input_options
def add(name: str, channel: str) -> None:
    """Connect a chat app, such as telegram or slack.

    To run a second bot on the same app, give it a name: telegram:work.
    """
    from portside.flows.channels import manage

    _print_result(name, channel, manage.add(build_context(), name, channel), "added")


@channels.command()
@options.name_and_channel_arguments
@options.input_options
def remove(name: str, channel: str) -> None:
    """Remove a channel, with its token, hosts and pairing."""
    from portside.flows.channels import manage

    _print_result(name, channel, manage.remove(build_context(), name, channel), "removed")


@channels.command()
@options.name_and_channel_arguments
@options.qr_file_option
@options.input_options
def start(name: str, channel: str) -> None:
    """Start a stopped channel again."""
    from portside.flows.channels import manage

    _print_result(name, channel, manage.start(build_context(), name, channel), "started")


@channels.command()
@options.name_and_channel_arguments
@options.input_options
def stop(name: str, channel: str) -> None:
    """Stop a channel at once, keeping its token and settings."""
    from portside.flows.channels import manage

    _print_result(name, channel, manage.stop(build_context(), name, channel), "stopped")


@channels.command()
@options.name_and_channel_arguments
@options.qr_file_option
@options.input_options
def rotate(name: str, channel: str) -> None:
    """Replace a token or pairing, after checking the new one."""
    from portside.channels import get_manifest
    from portside.flows.channels import rotate

    changed = rotate.rotate(build_context(), name, channel)
    result = "paired" if get_manifest(channel).pairs_in_sandbox else "the new token is in use"
    _print_result(name, channel, changed, result)


@channels.command("set")
@options.name_and_channel_arguments
@click.argument("assignments", nargs=-1, required=True, metavar="KEY=VALUE...")
@options.verify_option
@options.json_option
def set_settings(name: str, channel: str, assignments: tuple[str, ...]) -> None:
    """Change a channel's settings.

    For example: portside channels set ada telegram TELEGRAM_ALLOWED_IDS=42,43

    An empty value restores the default.
    """
    from portside.flows.channels import manage

    _print_result(name, channel, manage.set_settings(build_context(), name, channel, assignments), "settings changed")


@channels.command()
@options.name_and_channel_arguments
@click.option("--expires", metavar="TIME", help="How long it lasts, such as 30m or 7d.  [default: 24h]")
@click.option("--no-wait", is_flag=True, help="Print the invite, and do not wait for the guest.")
@click.option("--revoke", is_flag=True, help="Cancel the channel's open invites instead.")
@options.qr_file_option
@options.verify_option
@options.yes_option
@options.non_interactive_option
@options.json_option
def invite(name: str, channel: str, expires: str | None, no_wait: bool, revoke: bool) -> None:
    """Invite a person, with a link or code that works once.

    They will share the agent's workspace, memory and shell. The invite stays open after this command ends.
    """
    from portside.flows.channels import invites

    context = build_context()
    if revoke:
        if expires is not None or get_option("qr_file"):
            raise click.UsageError("--revoke makes no invite, so it takes no --expires or --qr-file.")
        count = invites.revoke(context, name, channel)
        _print_result(name, channel, bool(count), f"{pluralize(count, 'invite')} revoked")
        return
    created = invites.create(context, name, channel, "24h" if expires is None else expires)
    context.prompter.warn("Whoever uses this will share the agent's workspace, memory and shell.")
    if not created.agent_running:
        name = created.sandbox.name
        context.prompter.warn(f"{name} is not running, so the guest cannot join yet.", f"Run `portside start {name}`.")
    if context.prompter.interactive and created.agent_running and not no_wait:
        _wait_for_guest(context, created)
    else:
        print_code(context, created, _PASS_ON)


def _wait_for_guest(context: "Context", created: "CreatedInvite") -> None:
    from portside.flows.channels import invites

    name, invite = created.sandbox.name, created.invite
    waiting = "Waiting for the guest. Ctrl-C leaves the invite open."
    try:
        if created.invitation.link:
            context.prompter.say(waiting)
            caption = f"They scan or open this, then tap Start. Works once, until {format_time(invite.expires)}."
            with context.prompter.showing_code(caption) as show:
                show(created.invitation.link)
                guests = invites.wait_for_guest(context, created)
        else:
            print_code(context, created, _PASS_ON)
            context.prompter.say(waiting)
            guests = invites.wait_for_guest(context, created)
    except KeyboardInterrupt:
        print_text(f"The invite stays open. `portside channels invite {name} {invite.channel} --revoke` ends it.")
    else:
        print_text(f"{', '.join(guests)} joined {name} on {invite.channel}. The bot greets them once it is ready.")
