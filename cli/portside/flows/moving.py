"""A sandbox's home on its engines: making room for one, and taking it from one engine to another."""

from dataclasses import replace

from portside import agents, engines
from portside.engines.guest.state import excluding
from portside.errors import Failure
from portside.files import remove_tree
from portside.flows import placing, snapshots
from portside.flows.change import Change, change_lock
from portside.flows.context import Context
from portside.flows.installing import Installation
from portside.flows.piping import piped
from portside.plan.sandbox import Berth, Job, Move, Sandbox, instance_of
from portside.supervisor.site import Site


def with_holder(context: Context, sandbox: Sandbox) -> Sandbox:
    """Ready to take files before its agent is installed. It has been placed, and nothing is committed."""
    if (engine := placing.resident(context.site, sandbox)) and not sandbox.record.placement.image:
        sandbox = sandbox.with_placement(image=Installation(context, sandbox, engine, None).finish())
    return sandbox.with_record(footing="settled")


def housed(context: Context, sandbox: Sandbox, *, writing: bool) -> Sandbox:
    """With a home that can be read or written, though it was never built."""
    if sandbox.settled:
        return sandbox
    with change_lock(context, sandbox.name):
        change = Change(context, context.site.store.get(sandbox.name))
        target = with_holder(context, placing.placed(context, change.sandbox))
        if writing or target.berth != change.sandbox.berth:
            change.commit(target)
        return change.sandbox


def sweep_announced(site: Site) -> None:
    """Clear what a restore or an import left of sandboxes that have no entry. The caller holds the imports' lock."""
    store = site.store
    for sandbox_id, berth in store.restores.announced().items():
        if store.by_id(sandbox_id) is None:
            store.secrets.sweep(sandbox_id, set())
            remove_tree(store.folder(sandbox_id))
            try:
                engines.get(berth.engine, store.home, berth.placement).destroy(instance_of(sandbox_id))
            except Failure:
                # The note stays for a time when that engine answers, and holds up no work on another.
                continue
        store.restores.forget(sandbox_id)


def destination(context: Context, sandbox: Sandbox, engine_id: str) -> Sandbox:
    """As it would be on that engine. Both engines have been checked, and what it would lose has been said."""
    target = sandbox.at(placing.chosen(context, engine_id))
    if not sandbox.settled:
        target = target.with_record(footing="chosen")
    else:
        context.site.engine(sandbox).check_host()
        _require_vacant(context, target)
    if sandbox.record.shares and (reason := context.site.engine(target).why_no_shares()):
        paths = ", ".join(share.path for share in sandbox.record.shares)
        context.prompter.warn(
            f"On {engine_id}, {sandbox.name} cannot share folders: {reason}. It will no longer see {paths}.",
            "Copy what it needs with `portside cp`.",
        )
        target = target.with_record(shares=())
    return target


def _require_vacant(context: Context, target: Sandbox) -> None:
    """Two names may lead to one engine, as where `docker` is Podman. To leave the old one would then delete all."""
    engine = placing.resident(context.site, target)
    if found := [each for each in (engine.survey() if engine else ()) if each.instance == target.instance]:
        raise Failure(
            f"{target.engine} already holds parts of {target.name}.",
            "\n  ".join(
                [
                    "If that is its present engine under another name, there is nothing to move. "
                    "Only if they are left from an earlier move, remove them:",
                    *(each.removal for each in found),
                ]
            ),
        )


def carry_home(context: Context, origin: Sandbox, target: Sandbox) -> None:
    """The agent is down. Its home goes through a pipe, so this host needs no room for it."""
    site, agent = context.site, agents.find(origin.agent)
    patterns = ["*", *excluding(agent.disposable_paths if agent else ())]
    with context.prompter.working(f"Copying its home to {target.engine}"):
        piped(
            lambda pipe: site.engine(origin).export_state(origin.instance, patterns, pipe),
            lambda pipe: site.engine(target).import_state(target.instance, ["*"], pipe),
        )


def vacate(context: Context, sandbox: Sandbox, berth: Berth) -> None:
    """No agent runs there, so an engine that fails now is no reason to hold up the sandbox."""
    try:
        with context.prompter.working(f"Clearing {berth.engine}"):
            context.site.engine(sandbox.at(berth)).destroy(sandbox.instance)
    except Failure as failure:
        context.prompter.warn(
            f"A copy of {sandbox.name} may be left on {berth.engine}. {failure.message}",
            f"Once that works again, remove what it has of {sandbox.instance}.",
        )


def move_unbuilt(change: Change, target: Sandbox) -> None:
    """No agent has to be stopped or tried, but an import or a restore may have brought it files."""
    context, before = change.context, change.sandbox
    if not before.settled:
        change.commit(target)
        return
    target = with_holder(context, target)
    move = Move(before.berth, target.berth)
    job = Job("rebuild", "stopping", snapshots.next_snapshot(context.site, before), before.plan, before.record, move)
    change.commit(replace(before, job=job))
    try:
        carry_home(context, before, target)
        change.commit(replace(target, job=replace(job, stage="leaving"), revision=change.sandbox.revision))
    finally:
        # Ctrl-C may fall just after the commit, and the store knows which side is to go.
        change.sandbox = context.site.store.get(before.name)
        vacate(context, before, move.other_than(change.sandbox.engine))
        change.commit(replace(change.sandbox, job=None))
