"""`rebuild --all`: one sandbox at a time, until one fails."""

from dataclasses import dataclass, replace

from portside import agents
from portside.domain.credentials import list_credentials
from portside.domain.resolve import STAGING_VARIABLE
from portside.domain.sandbox import Sandbox
from portside.errors import Failure, Interrupted, UsageError
from portside.files import to_failure
from portside.flows import rebuild
from portside.flows.batch import BatchResult
from portside.flows.core.context import Context
from portside.flows.credentials import acquire, kinds
from portside.flows.deploy import prepare


@dataclass(frozen=True)
class RebuildFlags:
    version: str | None = None
    agent: str | None = None
    include_stopped: bool = False
    dry_run: bool = False


def rebuild_all(context: Context, flags: RebuildFlags) -> BatchResult:
    if context.get_env(STAGING_VARIABLE):
        summary = f"{STAGING_VARIABLE} holds one sandbox's plan, which --all would give to every sandbox."
        raise UsageError(summary, "Unset it, or name the sandbox that it is for.")
    agent_id = None if flags.agent is None else agents.get(flags.agent).id
    sandboxes = [each for each in context.services.store.list_all() if agent_id in (None, each.agent)]
    version = _resolve_version(context, [each for each in sandboxes if each.is_built], flags.version)
    result, names = BatchResult(), []
    for sandbox in sandboxes:
        if reason := _explain_skip(sandbox, flags, version):
            result.add(sandbox.name, "skipped", reason)
        else:
            names.append(sandbox.name)
    if names and context.prompter.interactive and not flags.dry_run:
        context.prompter.say(f"One at a time{f', to version {version}' if version else ''}: {', '.join(names)}")
        context.confirm("Rebuild them?", default=True)
        context = replace(context, assume_yes=True)
    for number, name in enumerate(names, 1):
        if result.failure:
            result.add(name, "left", "It was not tried.")
            continue
        context.prompter.say(f"{'Checking' if flags.dry_run else 'Rebuilding'} {name} ({number} of {len(names)}).")
        try:
            _rebuild_one(context, name, flags, version, result)
        except (Failure, OSError) as error:
            failure = to_failure(error)
            result.add(name, "failed", failure.summary)
            remedy = f"{failure.remedy}\nThen run this command again."
            result.failure = Failure(f"Stopped at {name}. {failure.summary}", remedy, detail=failure.detail)
        except KeyboardInterrupt:
            result.add(name, "failed", "Its rebuild was interrupted.")
            result.failure = Interrupted(f"Interrupted at {name}.", f"`portside status {name}` shows what it runs.")
    return result


def _resolve_version(context: Context, sandboxes: list[Sandbox], requested: str | None) -> str:
    agent_ids = sorted({each.agent for each in sandboxes})
    if not (requested and agent_ids):
        return ""
    if len(agent_ids) > 1:
        summary = f"A version is of one agent, and the sandboxes run {' and '.join(agent_ids)}."
        raise UsageError(summary, f"Name the agent, as in --agent {agent_ids[0]}.")
    return prepare.resolve_version(context, None, agents.get(agent_ids[0]), requested, persist=False)


def _explain_skip(sandbox: Sandbox, flags: RebuildFlags, version: str) -> str:
    if sandbox.is_onboarding:
        return "Its onboarding is unfinished."
    if not sandbox.is_built:
        return "It is unbuilt, and a rebuild would start it."
    if version == sandbox.record.agent_version and not sandbox.job:
        return f"It is already on version {version}."
    # The record of a rebuild that was cut off says `running` while the new agent is tried.
    if not ((sandbox.job.previous_record if sandbox.job else sandbox.record).running or flags.include_stopped):
        return "It is stopped. --include-stopped starts it briefly."
    return ""


def _rebuild_one(context: Context, name: str, flags: RebuildFlags, version: str, result: BatchResult) -> None:
    # The user may have stopped or destroyed it while the earlier ones were rebuilt.
    sandbox = context.services.store.find(name)
    if sandbox is None:
        result.add(name, "skipped", "It no longer exists.")
    elif reason := _explain_skip(sandbox, flags, version):
        result.add(name, "skipped", reason)
    elif flags.dry_run:
        changes = rebuild.dry_run(_hide_foreign_values(context, sandbox), name, flags.version)[1]
        effect = f"change {'; '.join(changes)}" if changes else "only restart it"
        result.add(name, "planned", f"A rebuild would {effect}.")
    else:
        result.add(name, "done", rebuild.rebuild(_hide_foreign_values(context, sandbox), name, flags.version))


def _hide_foreign_values(context: Context, sandbox: Sandbox) -> Context:
    """Hide the shell's time zone, and each exported secret but those whose hash the sandbox has on record."""
    hidden, own = {"TZ"}, set[str]()
    for ref in list_credentials(sandbox):
        for variable in filter(context.get_env, kinds.describe(sandbox, ref).variables):
            alone = replace(context, env={variable: context.env[variable]})
            (own if acquire.match_exported(alone, sandbox, ref) else hidden).add(variable)
    return replace(context, env={name: value for name, value in context.env.items() if name not in hidden - own})
