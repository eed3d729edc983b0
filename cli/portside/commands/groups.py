"""`portside groups`."""

from typing import TYPE_CHECKING

import click

from portside.commands import completion, options
from portside.commands.options import build_context, get_option, get_services, print_result
from portside.commands.ui.codes import print_code
from portside.commands.ui.output import print_json, print_table, print_text

if TYPE_CHECKING:
    from portside.flows.channels.invites import CreatedInvite
    from portside.flows.core.context import Context

_OWNER_ONLY = "Only the owner can use this."

# A group's id may begin with a minus sign, which click would take for an option.
_NEGATIVE_IDS = {"ignore_unknown_options": True}


def _refuse_option(context: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    """Report a mistyped option, which `_NEGATIVE_IDS` lets through as an argument."""
    if value and value.startswith("--") and not context.resilient_parsing:
        raise click.NoSuchOption(value.partition("=")[0], ctx=context)
    return value


@click.group()
def groups() -> None:
    """Choose the groups where the bot answers, and who it answers there."""


@groups.command("list")
@options.name_argument
@click.argument("channel", required=False, shell_complete=completion.complete_channel)
@options.json_option
def list_groups(name: str, channel: str | None) -> None:
    """List a sandbox's groups, with their members."""
    from portside import channels
    from portside.domain.groups import find_obstacle, needs_mention
    from portside.plan.change import require_channel

    sandbox, manifests = get_services().store.get(name), channels.load_manifests()
    accounts = [require_channel(sandbox.plan, channels.get_manifest(channel).id)] if channel else sandbox.plan.channels
    listed = [
        (manifests[each.id], each.values, rule) for each in accounts if each.id in manifests for rule in each.groups
    ]
    if get_option("json"):
        rows = [
            {
                "channel": manifest.id,
                "id": rule.id,
                "members": rule.members,
                "mention": needs_mention(manifest, values, rule),
            }
            for manifest, values, rule in listed
        ]
        print_json({"groups": rows})
    elif listed:
        from portside.legacy.importers.values import NO_GROUP

        cells = (
            (
                manifest.id,
                rule.id,
                "needed" if needs_mention(manifest, values, rule) else "no",
                "(none: a placeholder)"
                if rule.id == NO_GROUP.get(manifest.channel_id)
                else ", ".join(rule.members) or "(the allowlist)",
            )
            for manifest, values, rule in listed
        )
        print_table(("CHANNEL", "GROUP", "MENTION", "MEMBERS"), cells)
        for obstacle in filter(None, (find_obstacle(*each, sandbox.name) for each in listed)):
            print_text("\n".join(["", *obstacle]))
    else:
        command = f"portside groups allow {sandbox.name} {accounts[0].id if accounts else 'CHANNEL'}"
        print_text(f"No group is listed, so the allowlist applies in groups too. `{command}` lists one.")


@groups.command(context_settings=_NEGATIVE_IDS)
@options.name_and_channel_arguments
@click.argument("group", required=False, callback=_refuse_option)
@click.option(
    "--members",
    metavar="'*'|ID,ID",
    multiple=True,
    callback=lambda _context, _option, lists: ",".join(lists) if lists else None,
    help="Who is answered besides the owner.  [default: the allowlist]",
)
@click.option("--mention/--no-mention", default=None, help="Whether the bot answers only when it is mentioned.")
@click.option("--no-wait", is_flag=True, help="With no GROUP: print the code, and do not wait for it to be used.")
@options.qr_file_option
@options.verify_option
@options.yes_option
@options.non_interactive_option
@options.json_option
def allow(name: str, channel: str, group: str | None, members: str | None, mention: bool | None, no_wait: bool) -> None:
    """List a group, or change its rule.

    With no GROUP, show a link or code, and take the group where you present it. Once a group is listed, the bot
    answers only in listed groups. The GROUP '*' stands for all others.

    Members can use the agent's tools. They get no direct messages and no commands.
    """
    from portside.flows.channels import groups

    context = build_context()
    if group is not None:
        changed, summary = groups.allow(context, name, channel, group, members, mention)
        print_result(name, summary, changed=changed)
        return
    created = groups.create_code(context, name, channel, members, mention)
    if not created.agent_running:
        name = created.sandbox.name
        context.prompter.warn(f"{name} is not running, so it cannot see the code yet.", f"Run `portside start {name}`.")
    if context.prompter.interactive and created.agent_running and not no_wait:
        _wait_for_group(context, created)
    else:
        print_code(context, created, _OWNER_ONLY)


def _wait_for_group(context: "Context", created: "CreatedInvite") -> None:
    from portside.flows.channels import groups, invites

    name, channel = created.sandbox.name, created.invite.channel
    again = f"`portside groups allow {name} {channel}` makes another."
    try:
        if created.invitation.link:
            # The code may fill the screen, so its caption repeats the warning.
            caption = "Scan this, and choose a group. Its members can use the agent's tools."
            with context.prompter.showing_code(caption) as show:
                show(created.invitation.link)
                before, after = invites.wait_until_spent(context, created, again)
        else:
            print_code(context, created, _OWNER_ONLY)
            context.prompter.say("Waiting for the code. Ctrl-C stops waiting.")
            before, after = invites.wait_until_spent(context, created, again)
    except KeyboardInterrupt:
        print_text(f"The code stays open. `portside channels invite {name} {channel} --revoke` ends it.")
    else:
        print_text(groups.report_presented(context, before, after, channel))


@groups.command(context_settings=_NEGATIVE_IDS)
@options.name_and_channel_arguments
@click.argument("group", callback=_refuse_option)
@options.verify_option
@options.yes_option
@options.non_interactive_option
@options.json_option
def remove(name: str, channel: str, group: str) -> None:
    """Remove a group's rule, at once.

    With no group left on the list, admitted people are answered in any group again.
    """
    from portside.flows.channels import groups

    changed, summary = groups.remove(build_context(), name, channel, group)
    print_result(name, summary, changed=changed)
