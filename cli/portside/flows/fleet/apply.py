"""`apply`: carries out a fleet's plan, one sandbox at a time."""

import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter

from portside import agents, channels
from portside.domain.sandbox import Sandbox
from portside.errors import Failure, Interrupted, SettingsRefused, UsageError
from portside.files import explain_os_error, make_private_dir, remove_tree
from portside.flows.channels import groups
from portside.flows.configure import mcp_probe
from portside.flows.configure.overrides import apply_with_overrides, write_overrides
from portside.flows.core import host
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction, change_lock
from portside.flows.core.wait import require_connected
from portside.flows.credentials import bots
from portside.flows.deploy import agent_settings, lifecycle
from portside.flows.deploy.apply import apply_with_rollback
from portside.flows.deploy.upgrade import transaction
from portside.flows.fleet import overrides, slots
from portside.flows.fleet.describe import build_spec
from portside.flows.fleet.diff import only_narrows
from portside.flows.fleet.document import name_keys
from portside.flows.fleet.plan import START_FLAG, FleetPlan, Outputs, SandboxPlan
from portside.flows.fleet.target import TargetBuilder
from portside.flows.notifications import subscriptions
from portside.plan.accounts import list_channel_ids
from portside.prompter import drop_repeats

_AGAIN = "Apply the file again, to see what differs now."


def confirm(context: Context, plan: FleetPlan) -> None:
    """Ask about the changes, and then about the commands, which run with all the user's rights."""
    if not (context.assume_yes or context.prompter.interactive):
        subject = "these changes and run those commands" if plan.commands else "these changes"
        raise UsageError("Nothing was changed, since there is no terminal to ask in.", f"Add --yes to make {subject}.")
    context.confirm("Make these changes?", default=False)
    if plan.commands:
        _confirm_commands(context, plan)


def _confirm_commands(context: Context, plan: FleetPlan) -> None:
    context.confirm(f"Run {'those commands' if len(plan.commands) > 1 else 'that command'}?", default=False)


def run_commands(context: Context, plan: FleetPlan) -> Outputs:
    """Ask, and then run all the plan's commands. One that fails will fail only the sandboxes that use it."""
    if not (context.assume_yes or context.prompter.interactive):
        remedy = "Add --yes to run those commands and apply the changes."
        raise UsageError("Nothing was changed, since there is no terminal to ask in.", remedy)
    _confirm_commands(context, plan)
    outputs: dict[str, str | Failure] = {}
    for variable in plan.commands:
        with suppress(Failure):
            _get_output(context, plan, variable, outputs)
    return outputs


def apply_plan(context: Context, plan: FleetPlan) -> Iterator[tuple[str, Failure | None]]:
    """Yield each sandbox's name once it is done, with its failure if it has one. Ctrl-C leaves the rest untried."""
    outputs = dict(plan.outputs)
    for each in _order(plan.sandboxes):
        failure = None
        try:
            for slot in each.pending:
                each.secrets[slot.key] = slot.clean(slot.variable, _get_output(context, plan, slot.variable, outputs))
            quiet = replace(context, prompter=drop_repeats(context.prompter, each.warnings))
            (_update if each.current else _create)(quiet, each)
        except Failure as error:
            failure = error.reword(remedy=_adapt_remedy(error))
        except KeyboardInterrupt:
            remedy = f"`portside status {each.name}` shows how it is. Then apply the file again."
            yield each.name, Interrupted("It was interrupted, and its change may be stored.", remedy)
            return
        except OSError as error:
            failure = explain_os_error(error)
        yield each.name, failure


def _adapt_remedy(failure: Failure) -> str:
    """Point the remedy at the file, since `apply` lacks the single commands' flags, and would undo their edits."""
    if isinstance(failure, SettingsRefused):
        return "Correct `overrides` in its entry, and then apply the file."
    if re.search(r"--(model|context-window)", failure.remedy):
        return name_keys(failure.remedy.replace("with --model.", "in its entry."))
    return failure.remedy or "Correct its entry, and then apply the file."


def _order(plans: list[SandboxPlan]) -> list[SandboxPlan]:
    """Put a sandbox after those that give up a bot to it. Two that swap bots keep their order, and are refused."""
    by_name = {plan.name: plan for plan in plans}
    with suppress(CycleError):
        return [by_name[name] for name in TopologicalSorter({each.name: each.follows for each in plans}).static_order()]
    return plans


def _get_output(context: Context, plan: FleetPlan, variable: str, outputs: dict[str, str | Failure]) -> str:
    """Run the variable's command once, however many sandboxes need it."""
    if variable not in outputs:
        try:
            outputs[variable] = slots.run_command(context, variable, plan.commands[variable], plan.folder)
        except Failure as failure:
            outputs[variable] = failure
    if isinstance(output := outputs[variable], Failure):
        raise output
    return output


def _create(context: Context, plan: SandboxPlan) -> None:
    store = context.services.store
    with change_lock(context, plan.name):
        if store.find(plan.name):
            raise Failure(f"Another command has just created {plan.name}.", _AGAIN)
        change = SandboxTransaction(context, plan.sandbox)
        builder = plan.make_builder(change, nullcontext, is_trial=False)
        try:
            target = builder.build()
            if plan.starts:
                agent, engine = agents.get(target.agent), context.services.engine(target)
                host.require_resources(context, agent, engine, agent.pinned_version)
            target = replace(target, session=replace(target.session, flags=(START_FLAG,) * plan.starts))
            _write_unbuilt_overrides(context, plan)
            change.commit(target.with_plan(target.plan).finish_onboarding(), builder.claiming)
        except BaseException:
            if store.find_by_id(plan.sandbox.id) is None:
                store.secrets.sweep(plan.sandbox.id, set())
                remove_tree(context.services.folder(plan.sandbox))
            raise
        if plan.starts:
            # Each secret has just been verified.
            _start(change, plan, replace(context, verify=False))
        _warn_about_groups(change, plan)


def _write_unbuilt_overrides(context: Context, plan: SandboxPlan) -> None:
    """Write the overrides, which the agent checks at its first start."""
    if plan.wanted.overrides != (plan.current.overrides if plan.current else {}):
        text = overrides.format_text(context, plan.sandbox, plan.wanted)
        overrides.keep_comments(context, plan.sandbox)
        make_private_dir(context.services.folder(plan.sandbox))
        write_overrides(agent_settings.get_overrides_path(context.services, plan.sandbox), text)


def _start(change: SandboxTransaction, plan: SandboxPlan, checking: Context) -> None:
    context, change.context = change.context, checking
    try:
        target = lifecycle.preflight(change, change.sandbox, strict=False)
        change.context = context
        require_connected(context, lifecycle.bring_up(change, target))
        _check_servers(change, plan)
    except Failure as failure:
        state = "is running" if change.sandbox.is_built else "is saved, and the next `apply` tries to start it again"
        remedy = f"{_adapt_remedy(failure)} {plan.name} {state}."
        raise Failure(failure.summary, remedy, detail=failure.detail) from None


def _update(context: Context, plan: SandboxPlan) -> None:
    assert plan.current
    with transaction(context, plan.name) as change:
        before = change.sandbox
        if before.id != plan.sandbox.id or build_spec(context.services, before) != plan.current:
            raise Failure(f"Another command has just changed {plan.name}.", _AGAIN)
        builder = plan.make_builder(change, nullcontext, is_trial=False)
        target = builder.build()
        if not before.is_built:
            change.commit(target, builder.claiming)
            _write_unbuilt_overrides(context, plan)
            if plan.starts:
                _start(change, plan, context)
        elif not builder.secrets and only_narrows(plan.current, plan.wanted):
            change.commit_and_reload(target)
        else:
            _apply_to_built(change, builder, target, partial(_check_servers, change, plan))
        if _list_active(before) - _list_active(change.sandbox):
            subscriptions.warn_if_silenced(context, change.sandbox)
        _warn_about_groups(change, plan)


def _apply_to_built(
    change: SandboxTransaction, builder: TargetBuilder, target: Sandbox, check: Callable[[], None]
) -> None:
    """Apply with rollback. A removed channel's files go last, since a rollback needs its pairing back."""
    context, before, wanted = change.context, change.sandbox, builder.wanted
    # The files of a channel that keeps an account may be in use afterwards, so those go while the agent is stopped.
    staying = list_channel_ids(wanted.channels)
    removed = [each.id for each in before.plan.channels if each.channel_id not in staying]
    late = bots.queue_deletion(target.with_record(pending_deletions=()), removed).record.pending_deletions
    target = target.with_record(pending_deletions=tuple(p for p in target.record.pending_deletions if p not in late))
    try:
        if wanted.overrides == builder.current.overrides:
            apply_with_rollback(change, target, builder.awaited, builder.claiming, check=check)
        else:
            text = overrides.format_text(context, before, wanted)
            overrides.keep_comments(context, before)
            target = target.with_record(overrides_hash=change.put_secret(text) if text else "")
            apply_with_overrides(change, target, text, builder.awaited, builder.claiming, check)
    finally:
        if late and not any(map(change.sandbox.plan.channel, removed)):
            context.services.engine(before).import_state(before.instance, late, None)


def _warn_about_groups(change: SandboxTransaction, plan: SandboxPlan) -> None:
    had = plan.current.channels if plan.current else {}
    for channel in change.sandbox.plan.active:
        old = had[channel.id].groups if channel.id in had else {}
        if rules := [rule for rule in channel.groups if rule != old.get(rule.id)]:
            groups.warn_about_rules(change.context, change.sandbox, channels.get_manifest(channel.id), rules)


def _list_active(sandbox: Sandbox) -> set[str]:
    return {channel.id for channel in sandbox.plan.active}


def _check_servers(change: SandboxTransaction, plan: SandboxPlan) -> None:
    """Raise if the running agent cannot connect to an MCP server that is new or changed."""
    context, had = change.context, plan.current.mcp if plan.current else {}
    for server in change.sandbox.record.mcp_servers if context.verify else ():
        if plan.wanted.mcp[server.name] != had.get(server.name):
            with context.prompter.working(f"Connecting to {server.name}"):
                working, _ = mcp_probe.find_transport(context.services, change.sandbox, server)
            if working != server:
                remedy = f"Write `transport: {working.transport}` for it."
                raise Failure(f"The MCP server {server.name} needs another transport.", remedy)
