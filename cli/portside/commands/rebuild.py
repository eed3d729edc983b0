"""`portside rebuild` and `portside rollback`."""

import click

from portside.commands import options, runs
from portside.commands.options import build_context, get_option, print_document, print_result


@click.command()
@options.optional_name_argument
@click.option("--all", "every", is_flag=True, help="Rebuild every running sandbox in turn, until one fails.")
@click.option("--agent", metavar="ID", help="With --all: only the sandboxes of this agent.")
@click.option("--include-stopped", is_flag=True, help="With --all: stopped ones too. Each runs briefly.")
@click.option("--dry-run", is_flag=True, help="Show the plan's source and what would change; write nothing.")
@click.option("--agent-version", metavar="V", help="Move to this version of the agent, or to a wheel or checkout.")
@options.engine_option("Move it to this engine, with its conversations and pairings.")
@options.unenforced_option
@options.background_option
@options.qr_file_option
@options.input_options
def rebuild(
    name: str | None,
    every: bool,
    agent: str | None,
    include_stopped: bool,
    dry_run: bool,
    agent_version: str | None,
    engine: str | None,
    background: bool,
) -> int:
    """Rebuild a sandbox from its plan, keeping its conversations and files.

    Everything is checked first, a snapshot is taken, and a failure puts the previous agent back.
    """
    if every:
        if name is not None or engine is not None or background:
            raise click.UsageError("--all takes no NAME, --engine or --background.")
        from portside.commands.ui.batch_report import print_batch
        from portside.flows.batch.rebuild import RebuildFlags, rebuild_all

        flags = RebuildFlags(agent_version, agent, include_stopped, dry_run)
        return print_batch(rebuild_all(build_context(), flags), get_option("json"))
    if name is None:
        raise click.UsageError("Missing argument 'NAME'. Name a sandbox, or add --all.")
    if agent is not None or include_stopped:
        raise click.UsageError("--agent and --include-stopped need --all.")
    _rebuild_one(name, dry_run, agent_version, engine, background)
    return 0


def _rebuild_one(name: str, dry_run: bool, agent_version: str | None, engine: str | None, background: bool) -> None:
    if dry_run and background:
        raise click.UsageError("--dry-run and --background exclude each other.")
    from portside.flows import rebuild

    context = build_context()
    if background:
        runs.print_started(rebuild.rebuild_in_background(context, name, agent_version, engine, get_option("qr_file")))
        return
    if not dry_run:
        print_result(name, rebuild.rebuild(context, name, agent_version, engine))
        return
    resolution, changes = rebuild.dry_run(context, name, agent_version, engine)
    verdict = "A rebuild would change:" if changes else "A rebuild would restart the agent and change nothing else."
    text = "\n".join([f"Plan: from the {resolution.source}", verdict, *(f"  {line}" for line in changes)])
    print_document({"source": resolution.source, "plan": resolution.plan.to_json(), "changes": changes}, text)


@click.command()
@options.name_argument
@click.option("--to", "snapshot", metavar="SNAPSHOT", help="Return to the snapshot with this id, as `status` lists it.")
@options.yes_option
@options.json_option
def rollback(name: str, snapshot: str | None) -> None:
    """Return to the snapshot of an earlier rebuild.

    Each rollback returns the agent's version and databases to one rebuild earlier, and saves what it replaces in a new
    snapshot. The workspace, plan, tokens, pairings and approvals stay as they are. Without a terminal it needs --yes.
    """
    from portside.flows import rebuild

    print_result(name, rebuild.rollback(build_context(), name, snapshot))
