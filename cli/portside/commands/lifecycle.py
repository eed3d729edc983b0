"""Running, entering and ending a sandbox."""

import os

import click

from portside.commands import options
from portside.commands.options import conclude, flow_context, noted, site
from portside.commands.output import echo, emit
from portside.errors import Failure

_unless_stopped = click.option("--unless-stopped", is_flag=True, help="Leave a sandbox that you stopped as it is.")


@click.command()
@options.name_argument
@_unless_stopped
@options.gap_option
@options.qr_file_option
@options.asking
def start(name: str, unless_stopped: bool) -> None:
    """Start a sandbox in the background, building it if need be."""
    from portside.flows import lifecycle

    sandbox = lifecycle.start(flow_context(), name, unless_stopped=unless_stopped)
    conclude(name, f"{sandbox.name} is {'running' if sandbox.record.running else 'stopped'}.")


@click.command()
@options.name_argument
@options.gap_option
@options.qr_file_option
@options.asking
def restart(name: str) -> None:
    """Restart a sandbox's agent, and wait until it is connected.

    It makes the checks of `start` before it stops anything. A sandbox that is stopped is started.
    """
    from portside.flows import lifecycle

    conclude(name, f"{lifecycle.restart(flow_context(), name).name} is running again.")


@click.command()
@options.name_argument
@options.json_option
def stop(name: str) -> None:
    """Stop a sandbox. It stays stopped, after a reboot too."""
    from portside.flows import lifecycle

    conclude(name, f"{lifecycle.stop(flow_context(), name).name} is stopped.")


@click.command()
@options.name_argument
@_unless_stopped
@options.env_file_option
@options.verify_option
@options.yes_option
def serve(name: str, unless_stopped: bool) -> None:
    """Run a sandbox in the foreground, for a service manager.

    On Podman, Docker and Kubernetes this is only its supervisor, and the bot runs on when it ends.
    """
    from portside.supervisor import spawning

    here = site()
    sandbox = here.store.get(name)
    if not unless_stopped:
        from portside.flows import lifecycle

        sandbox = lifecycle.ready_to_serve(flow_context(), name)
    elif not sandbox.record.running:
        echo(f"{sandbox.name} is stopped, and stays so.")
        return
    # A fresh process holds none of this one's imports, and none of its variables.
    command = spawning.command(sandbox) + (["--standby"] if unless_stopped else [])
    os.execve(command[0], command, here.service_environment())


@click.command()
@options.name_argument
@click.argument("switch", type=click.Choice(["on", "off"]))
@options.json_option
def autostart(name: str, switch: str) -> None:
    """Have systemd start a sandbox after a reboot or a crash.

    Podman, Docker and Kubernetes restart the bot themselves. There, this is for its supervisor, which adds webhooks,
    invites, alerts and updates to /runs.
    """
    from portside.flows import job, lifecycle

    with job.changing(flow_context(), name) as change:
        before = change.sandbox.record.autostart
        lifecycle.set_autostart(change, switch == "on")
    conclude(name, f"Autostart is {switch} for {change.sandbox.name}.", changed=before != (switch == "on"))


@click.command()
@options.name_argument
@click.option("--abandon", is_flag=True, help="If its engine cannot be reached, forget it and leave what is there.")
@options.yes_option
@options.json_option
def destroy(name: str, abandon: bool) -> None:
    """Delete a sandbox, with its conversations and tokens.

    At a terminal, it offers a backup first.
    """
    from portside.flows import lifecycle
    from portside.flows.backup import writing

    conclude(name, f"{lifecycle.destroy(flow_context(), name, writing.offer, abandon=abandon).name} is destroyed.")


@click.command("exec", context_settings={"ignore_unknown_options": True})
@options.name_argument
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def run_inside(name: str, command: tuple[str, ...]) -> int:
    """Run a command inside a running sandbox.

    It has the agent's variables, proxy and CA, and its exit code is passed on.
    """
    from portside.engines.base import Streams

    here = site()
    sandbox = here.store.get(name)
    streams = Streams(0, 1, 2, os.isatty(0) and os.isatty(1))
    code = here.engine(sandbox).exec(sandbox.instance, command, streams) if sandbox.settled else None
    if code is None:
        raise Failure(f"{sandbox.name} is not running.", f"Start it with `portside start {sandbox.name}`.")
    return code


@click.command()
@options.name_argument
@options.json_option
def manifests(name: str) -> None:
    """Print a sandbox's Kubernetes manifests, with no secret."""
    import yaml

    from portside.flows.manifests import manifests

    here = site()
    documents = manifests(here, here.store.get(name))
    if noted("json"):
        emit({"apiVersion": "v1", "kind": "List", "items": documents})
    else:
        echo(yaml.safe_dump_all(documents, sort_keys=False, explicit_start=True).rstrip("\n"))


COMMANDS = (start, restart, stop, serve, autostart, destroy, run_inside, manifests)
