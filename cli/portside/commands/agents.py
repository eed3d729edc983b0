"""`portside agents`."""

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, get_services
from portside.commands.ui.output import echo, print_json, print_table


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
    print_table(
        ("AGENT", "VERSION", "INSTALLED", "MEMORY", "CHANNELS"),
        (
            (
                row["id"],
                row["version"],
                "yes" if row["installed"] else "no",
                f"{row['memoryMb']} MB",
                ", ".join(row["channels"]),
            )
            for row in rows
        ),
    )


@agents.command()
@click.argument("agent")
@options.channels_option("Fetch this channel's plugin too.")
@click.option("--agent-version", metavar="V", help="A version other than the pinned one, or a wheel or checkout.")
@options.engine_option("Build this engine's image, if it runs images.")
@options.json_option
@click.pass_context
def install(
    command: click.Context, agent: str, channel_ids: tuple[str, ...], agent_version: str | None, engine: str | None
) -> None:
    """Download an agent now, so that later commands need no registry."""
    from portside.flows import reports
    from portside.flows.deploy import prepare

    image = prepare.preinstall(build_context(), agent, agent_version, channel_ids, engine)
    if not image:
        command.invoke(list_agents)
    elif get_option("json"):
        print_json({"agents": reports.list_agents(get_services()), "image": image})
    else:
        echo(f"The image is ready: {image}")


COMMANDS = (agents,)
