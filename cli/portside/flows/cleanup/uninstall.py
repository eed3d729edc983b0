"""`uninstall`: deletes every sandbox, and all else that Portside has put on this host and its engines."""

import shlex
import sys
import time
from collections import Counter
from pathlib import Path

from portside import debug, engines, paths
from portside.domain.sandbox import EngineTarget
from portside.domain.wording import format_size
from portside.errors import EngineUnreachable, Failure
from portside.flows.batch.backup import offer_backups
from portside.flows.cleanup import cache, images, in_use, processes, prune, state, trees
from portside.flows.cleanup.in_use import StateFolder
from portside.flows.core import cache_users
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction, change_lock
from portside.flows.deploy import lifecycle
from portside.store import is_locked
from portside.supervisor import protocol
from portside.supervisor.client import systemd

_EXIT_TIMEOUT = 60
_AGAIN = "Then run `portside uninstall` again."


def uninstall(context: Context) -> str:
    """Delete it all, and return what to tell the user."""
    own, prompter = in_use.read_own(context.services), context.prompter
    others = in_use.read_others(context.services)
    lines = _list_deletions(context, own, others)
    if not lines:
        return f"Portside has no sandbox, state or cache to delete.\n{_explain_program_removal(others)}"
    prompter.say("This deletes:")
    for line in lines:
        prompter.say(f"- {line}")
    if prompter.interactive and not context.assume_yes and not all(each.is_onboarding for each in own.sandboxes):
        offer_backups(context)
    consequence = "Uninstalling deletes all that for good, with every conversation, workspace, pairing and token."
    context.require_consent(consequence, "Uninstall?")
    failures = _remove_sandboxes(context, own)
    with cache_users.exclude_installs(context):
        left, others = in_use.read_own(context.services), in_use.read_others(context.services)
        failures += prune.remove_unused(context, own, [left, *others]).failures
        if left.sandboxes or failures:
            raise _explain_unfinished(context, left, failures)
        _wait_for_processes(own.path)
        debug.discard()
        cache_users.leave(context)
        shared = _finish_cache(context.services.cache, others)
        state.remove(own.path)
    trees.remove_if_empty(context.services.cache)
    notes = [shared] if shared else _describe_kept(context.services.cache)
    notes += _describe_kept(own.path) if own.path != context.services.cache else []
    if any(each.has_image and not context.services.engine(each).open_image_store() for each in own.sandboxes):
        notes.append("The images that were pushed for a cluster stay in your registry, and on its nodes.")
    return "\n".join(["Portside's sandboxes and files are deleted.", *notes, _explain_program_removal(others)])


def _list_deletions(context: Context, own: StateFolder, others: list[StateFolder]) -> list[str]:
    root, counter, lines = context.services.cache, trees.SpaceCounter(), []
    for engine in sorted({each.engine for each in own.sandboxes}):
        lines.append(
            f"Sandboxes on {engine}: {', '.join(each.name for each in own.sandboxes if each.engine == engine)}"
        )
    if units := systemd.list_units(context.services):
        lines.append(f"systemd units: {', '.join(unit.name for unit in units)}")
    if files := state.list_all_own(own.path):
        lines.append(f"Portside's state in {own.path} ({format_size(counter.add(files))})")
    files = [path for entry in cache.find_unused(root, cache.list_needed(root, others)) for path in entry.paths]
    if files := files + ([] if others else cache.list_small_files(root)):
        lines.append(f"Portside's cache in {root} ({format_size(counter.add(files))})")
    for found in images.find_unused(own, others).found:
        size = sum(size for _, size in found.measure([each for each in found.present if each not in found.unused]))
        lines.append(f"Portside's images in {found.store.title}: {len(found.unused)} ({format_size(size)})")
    known = {each.instance for each in own.sandboxes}
    strays = {(target.engine, name) for target, name in _find_instances(own, []) if name not in known}
    for engine, count in Counter(engine for engine, _ in strays).items():
        lines.append(f"What {engine} still has of earlier sandboxes: {count}")
    return lines


def _find_instances(own: StateFolder, failures: list[Failure]) -> list[tuple[EngineTarget, str]]:
    """Return each instance with this state folder's label. Only an engine that it is known to use adds a failure."""
    used = [*images.list_targets(own), *own.services.store.restores.list_pending().values()]
    found = []
    for target in (*used, *map(EngineTarget, engines.LOCAL)):
        try:
            engine = engines.get(target.engine, own.path, target.engine_config)
            resources = engine.list_resources() if target in used or engine.may_hold_leftovers() else []
        except Failure as failure:
            failures += [failure] if target in used else []
        else:
            found += [(target, instance) for instance in sorted({each.instance for each in resources})]
    return found


def _remove_sandboxes(context: Context, own: StateFolder) -> list[Failure]:
    """Destroy the sandboxes, and what killed commands left of others. One failure does not stop the rest."""
    services, failures = context.services, list[Failure]()
    for listed in own.sandboxes:
        try:
            with change_lock(context, listed.name), context.prompter.working(f"Destroying {listed.name}"):
                if sandbox := services.store.find_by_id(listed.id):
                    lifecycle.erase(SandboxTransaction(context, sandbox))
        except Failure as failure:
            failures.append(failure)
    kept = in_use.read_own(services).sandboxes
    for unit in systemd.list_units(services) if not kept else ():
        systemd.remove_unit(unit)
    for folder in state.list_own(own.path, "sandboxes"):
        if folder.name not in {each.id for each in kept}:
            protocol.request_exit(folder, _EXIT_TIMEOUT)
    for target, instance in _find_instances(own, [] if kept else failures):
        if instance not in {each.instance for each in kept}:
            engines.get(target.engine, own.path, target.engine_config).destroy(instance)
    return failures


def _explain_unfinished(context: Context, left: StateFolder, failures: list[Failure]) -> Failure:
    # An engine that is down has already been reported with each of its sandboxes.
    context.warn(*(failures[: len(left.sandboxes)] or failures))
    names = ", ".join(each.name for each in left.sandboxes)
    summary = (
        f"The uninstall is unfinished. Portside keeps {f'{names} and ' if names else ''}its state, to finish later."
    )
    kind = EngineUnreachable if any(isinstance(each, EngineUnreachable) for each in failures) else Failure
    return kind(summary, f"Fix what the warnings name. {_AGAIN}" if failures else "Run `portside uninstall` again.")


def _wait_for_processes(home: Path) -> None:
    """Wait for the supervisors, workers and commands that would write the state folder again."""
    deadline = time.monotonic() + _EXIT_TIMEOUT
    while (pids := processes.list_daemons(home)) or any(
        is_locked(path) for folder in ("locks", "runs") for path in state.list_own(home, folder)
    ):
        if time.monotonic() > deadline:
            detail = f"Process ids: {', '.join(map(str, pids))}." if pids else ""
            raise Failure("Another process of Portside's is still at work.", f"Let it end. {_AGAIN}", detail=detail)
        time.sleep(0.1)


def _finish_cache(root: Path, others: list[StateFolder]) -> str:
    """Delete the rest of the cache. If something else needs it, return a note instead."""
    if others:
        return f"The cache in {root} keeps what these state folders use: {', '.join(str(one.path) for one in others)}"
    if running := cache.find_unused(root, ()):
        return f"The cache in {root} keeps what a process still uses: {', '.join(each.name for each in running)}"
    for path in cache.list_small_files(root):
        trees.remove(path)
    return ""


def _describe_kept(folder: Path) -> list[str]:
    return [f"{folder} stays, since it holds files that are not Portside's."] if trees.list_children(folder) else []


def _explain_program_removal(others: list[StateFolder]) -> str:
    if others:
        commands = (f"\n  PORTSIDE_HOME={shlex.quote(str(each.path))} portside uninstall" for each in others)
        return (
            f"Keep the program, since another state folder still has sandboxes. To delete those too:{''.join(commands)}"
        )
    prefix, checkout = Path(sys.prefix), paths.get_data_dir("schemas").parent
    if (prefix / "pipx_metadata.json").exists():
        command = "pipx uninstall portside"
    elif (prefix / "uv-receipt.toml").exists():
        command = "uv tool uninstall portside"
    elif prefix.parent == checkout:
        return f"To remove the program itself, delete its checkout, {checkout}"
    else:
        command = f"{shlex.quote(sys.executable)} -m pip uninstall portside"
    return f"To remove the program itself, run `{command}`."
