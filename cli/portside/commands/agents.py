"""`portside agents`."""

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, get_services, print_document
from portside.commands.ui.output import print_json, print_table


@click.group()
def agents() -> None:
    """List the agents, or install one ahead of time."""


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
