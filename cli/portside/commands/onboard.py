"""Making a sandbox, and making it anew."""

import click

from portside.commands import options, runs
from portside.commands.options import conclude, flow_context, noted
from portside.commands.output import echo, emit


def _agents(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    from portside import agents

    return [key for key in agents.ids() if key.startswith(typed)]


@click.command()
@options.optional_name
@click.option(
    "--agent",
    metavar="ID",
    shell_complete=_agents,
    help="The agent to run; see `portside agents list`.  [default: openclaw]",
)
@click.option("--agent-version", metavar="V", help="A version other than the pinned one, or a wheel or checkout.")
@options.engine_option("bubblewrap, podman, docker or kubernetes.  [default: the first local one that works]")
@options.gap_option
@options.channels_option("A channel to connect. Repeat it for more.")
@options.model_options
@click.option(
    "--network",
    type=click.Choice(("open", "strict")),
    help="An open agent may browse, and can send out whatever it can read.  [default: ask, else strict]",
)
@options.qr_file_option
@click.option("--no-start", is_flag=True, help="Save the answers; install and start nothing.")
@click.option("--autostart/--no-autostart", default=None, help="Whether to start it again after a reboot.")
@click.option("--resume", is_flag=True, help="Continue an unfinished onboarding.")
@click.option("--fresh", is_flag=True, help="Start an unfinished onboarding over.")
@options.asking
def onboard(
    name: str | None,
    agent: str | None,
    agent_version: str | None,
    engine: str | None,
    channel_ids: tuple[str, ...],
    provider: str | None,
    model: str | None,
    model_url: str | None,
    context_window: str | None,
    network: str | None,
    no_start: bool,
    autostart: bool | None,
    resume: bool,
    fresh: bool,
) -> None:
    """Make a sandbox, and connect its agent to a chat app.

    Secrets come from a masked prompt, a variable such as TELEGRAM_BOT_TOKEN or PORTSIDE_MODEL_KEY, or --env-file.
    """
    if resume and fresh:
        raise click.UsageError("--resume and --fresh exclude each other.")
    from portside.commands.welcome import welcome
    from portside.flows.model import ModelFlags
    from portside.flows.onboard import onboard
    from portside.flows.onboarding import Options
    from portside.flows.readiness import unknown
    from portside.supervisor.observe import state_of

    context = flow_context()
    flags = ModelFlags(provider, model, model_url, context_window)
    wanted = Options(
        name, agent, engine, channel_ids, flags, not no_start, autostart, resume, fresh, agent_version, network
    )
    sandbox = onboard(context, wanted)
    name = sandbox.name
    state, report = state_of(context.site, sandbox)
    if report and state == "unknown":
        raise unknown(sandbox, report.reason)
    if state != "running":
        conclude(name, f"{name} is saved, and not running. Start it with `portside start {name}`.")
        return
    conclude(name, welcome(context, sandbox))


@click.command()
@options.name_argument
@click.option("--dry-run", is_flag=True, help="Show the plan's source and what would change; write nothing.")
@click.option("--agent-version", metavar="V", help="Move to this version of the agent, or to a wheel or checkout.")
@options.engine_option("Move it to this engine, with its conversations and pairings.")
@options.gap_option
@options.background_option
@options.qr_file_option
@options.asking
def rebuild(name: str, dry_run: bool, agent_version: str | None, engine: str | None, background: bool) -> None:
    """Start the agent anew from its plan, keeping its state.

    Everything is checked first, a snapshot is taken, and a failure puts the previous agent back.
    """
    if dry_run and background:
        raise click.UsageError("--dry-run and --background exclude each other.")
    from portside.flows import rebuild

    context = flow_context()
    if background:
        runs.started(rebuild.rebuild_in_background(context, name, agent_version, engine, noted("qr_file")))
        return
    if not dry_run:
        conclude(name, rebuild.rebuild(context, name, agent_version, engine))
        return
    resolution, changes = rebuild.dry_run(context, name, agent_version, engine)
    if noted("json"):
        emit({"source": resolution.source, "plan": resolution.plan.to_json(), "changes": changes})
    else:
        verdict = "A rebuild would change:" if changes else "A rebuild would restart the agent and change nothing else."
        echo("\n".join([f"Plan: from the {resolution.source}", verdict, *(f"  {line}" for line in changes)]))


@click.command()
@options.name_argument
@click.option("--to", "snapshot", metavar="SNAPSHOT", help="Return to the snapshot with this id, as `status` lists it.")
@options.yes_option
@options.json_option
def rollback(name: str, snapshot: str | None) -> None:
    """Return to the snapshot of an earlier rebuild.

    The agent's version and databases go back, one rebuild further each time, and a new snapshot keeps what that
    discards. The workspace, plan, tokens, pairings and approvals stay as they are. Without a terminal it needs --yes.
    """
    from portside.flows import rebuild

    conclude(name, rebuild.rollback(flow_context(), name, snapshot))


COMMANDS = (onboard, rebuild, rollback)
