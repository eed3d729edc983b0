"""`portside agents`."""

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, get_services, print_document
from portside.commands.ui.output import build_error_json, print_error, print_json, print_table, print_text


@click.group()
def agents() -> None:
    """List the agents, install one ahead of time, or remove unused ones."""


@agents.command("list")
@options.json_option
def list_agents() -> None:
    """List the agents, their pinned versions and their channels."""
    from portside.flows import reports

    rows = reports.list_agents(get_services())
    if get_option("json"):
        print_json({"agents": rows})
        return
    cells = []
    for row in rows:
        installed = "yes" if row["installed"] else "no"
        cells.append((row["id"], row["version"], installed, f"{row['memoryMb']} MB", ", ".join(row["channels"])))
    print_table(("AGENT", "VERSION", "INSTALLED", "MEMORY", "CHANNELS"), cells)


@agents.command()
@click.argument("agent")
@options.channels_option("Fetch this channel's plugin too.")
@click.option("--agent-version", metavar="V", help="A version other than the pinned one, or a wheel or checkout.")
@options.engine_option("Also build the image for podman, docker or kubernetes.")
@options.json_option
def install(agent: str, channel_ids: tuple[str, ...], agent_version: str | None, engine: str | None) -> None:
    """Download an agent now, so that later commands need no download."""
    from portside.flows import reports
    from portside.flows.deploy import prepare

    image = prepare.preinstall(build_context(), agent, agent_version, channel_ids, engine)
    if image:
        print_document({"agents": reports.list_agents(get_services()), "image": image}, f"The image is ready: {image}")
    else:
        click.get_current_context().invoke(list_agents)


@agents.command()
@click.option("--dry-run", is_flag=True, help="Show what would be removed; remove nothing.")
@options.json_option
def prune(dry_run: bool) -> int:
    """Remove the installs and images that nothing uses.

    Agent versions, plugins, runtimes, packages and images stay if a sandbox or one of its snapshots needs them.
    """
    from portside.domain.wording import format_size
    from portside.flows.cleanup import prune

    result = prune.prune(build_context(), dry_run=dry_run)
    if get_option("json"):
        removed = [{"place": each.place, "name": each.name, "bytes": each.size} for each in result.removed]
        errors = [build_error_json(each.message, each.remedy)["error"] for each in result.failures]
        print_json({"removed": removed, "bytes": result.size, "errors": errors})
    elif result.removed:
        print_table(("FROM", "SIZE", "NAME"), [(one.place, format_size(one.size), one.name) for one in result.removed])
        print_text(f"{'A prune would free' if dry_run else 'Freed'} {format_size(result.size)}.")
    else:
        print_text("Nothing was removed." if result.failures else "There is nothing to remove.")
    for failure in result.failures:
        print_error(failure.message, failure.remedy, as_json=False)
    return 1 if result.failures else 0
