"""A sandbox's home on its engines: making room for one, and taking it from one engine to another."""

from dataclasses import replace

from portside import agents, engines
from portside.domain.sandbox import EngineMove, EngineTarget, Sandbox, UpgradeJob, get_instance_name
from portside.engines.guest.state import encode_excludes
from portside.errors import Failure
from portside.files import remove_tree
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction, change_lock
from portside.flows.deploy import engine_choice, snapshots
from portside.flows.deploy.install import InstallTask
from portside.flows.deploy.pipe import run_piped
from portside.services import Services


def with_storage_image(context: Context, sandbox: Sandbox) -> Sandbox:
    """Ready to take files before its agent is installed. It has been placed, and nothing is committed."""
    if not sandbox.has_image:
        sandbox = sandbox.with_image(InstallTask(context, sandbox, context.services.engine(sandbox), None).wait())
    return sandbox.mark_provisioned()


def ensure_home(context: Context, sandbox: Sandbox, *, writing: bool) -> Sandbox:
    """With a home that can be read or written, though it was never built."""
    if sandbox.is_provisioned:
        return sandbox
    with change_lock(context, sandbox.name):
        change = SandboxTransaction(context, context.services.store.get(sandbox.name))
        target = with_storage_image(context, engine_choice.assign_engine(context, change.sandbox))
        if writing or target.engine_target != change.sandbox.engine_target:
            change.commit(target)
        return change.sandbox


def sweep_pending(services: Services) -> None:
    """Clear what a restore or an import left of sandboxes that have no entry. The caller holds the imports' lock."""
    store = services.store
    for sandbox_id, target in store.restores.list_pending().items():
        if store.find_by_id(sandbox_id) is None:
            store.secrets.sweep(sandbox_id, set())
            remove_tree(store.folder(sandbox_id))
            try:
                engines.get(target.engine, store.home, target.engine_config).destroy(get_instance_name(sandbox_id))
            except Failure:
                # The note stays for a time when that engine answers, and holds up no work on another.
                continue
        store.restores.clear(sandbox_id)


def plan_move(context: Context, sandbox: Sandbox, engine_id: str) -> Sandbox:
    """As it would be on that engine. Both engines have been checked, and what it would lose has been said."""
    target = sandbox.choose_engine(engine_choice.select_engine(context, engine_id))
    if sandbox.is_provisioned:
        context.services.engine(sandbox).check_host()
        _require_no_resources(context, target)
    if sandbox.record.shares and (reason := context.services.engine(target).why_no_shares()):
        paths = ", ".join(share.path for share in sandbox.record.shares)
        context.prompter.warn(
            f"On {engine_id}, {sandbox.name} cannot share folders: {reason}. It will no longer see {paths}.",
            "Copy what it needs with `portside cp`.",
        )
        target = target.with_record(shares=())
    return target


def _require_no_resources(context: Context, target: Sandbox) -> None:
    """Two names may lead to one engine, as where `docker` is Podman. To leave the old one would then delete all."""
    if found := [each for each in context.services.engine(target).list_resources() if each.instance == target.instance]:
        raise Failure(
            f"{target.engine} already holds parts of {target.name}.",
            "\n  ".join(
                [
                    "If that is its present engine under another name, there is nothing to move. "
                    "Only if they are left from an earlier move, remove them:",
                    *(each.remove_command for each in found),
                ]
            ),
        )


def copy_home(context: Context, origin: Sandbox, target: Sandbox) -> None:
    """The agent is down. Its home goes through a pipe, so this host needs no room for it."""
    services, agent = context.services, agents.find(origin.agent)
    patterns = ["*", *encode_excludes(agent.disposable_paths if agent else ())]
    with context.prompter.working(f"Copying its home to {target.engine}"):
        run_piped(
            lambda pipe: services.engine(origin).export_state(origin.instance, patterns, pipe),
            lambda pipe: services.engine(target).import_state(target.instance, ["*"], pipe),
        )


def remove_from_engine(context: Context, sandbox: Sandbox, engine_target: EngineTarget) -> None:
    """No agent runs there, so an engine that fails now is no reason to hold up the sandbox."""
    try:
        with context.prompter.working(f"Clearing {engine_target.engine}"):
            context.services.engine(sandbox.with_engine(engine_target)).destroy(sandbox.instance)
    except Failure as failure:
        context.prompter.warn(
            f"A copy of {sandbox.name} may be left on {engine_target.engine}. {failure.message}",
            f"Once that works again, remove what it has of {sandbox.instance}.",
        )


def move_unbuilt(change: SandboxTransaction, target: Sandbox) -> None:
    """No agent has to be stopped or tried, but an import or a restore may have brought it files."""
    context, before = change.context, change.sandbox
    if not before.is_provisioned:
        change.commit(target)
        return
    target = with_storage_image(context, target)
    move = EngineMove(before.engine_target, target.engine_target)
    job = UpgradeJob(
        "rebuild", "stopping", snapshots.plan_snapshot(context.services, before), before.plan, before.record, move
    )
    change.commit(replace(before, job=job))
    try:
        copy_home(context, before, target)
        change.commit(replace(target, job=replace(job, stage="leaving")))
    finally:
        # Ctrl-C may fall just after the commit, and the store knows which side is to go.
        change.sandbox = context.services.store.get(before.name)
        remove_from_engine(context, before, move.get_other_end(change.sandbox.engine))
        change.commit(replace(change.sandbox, job=None))
