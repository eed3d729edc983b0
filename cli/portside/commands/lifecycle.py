"""`portside start`, `restart`, `stop`, `serve`, `autostart` and `destroy`."""

import os

import click

from portside import debug
from portside.commands import options
from portside.commands.options import build_context, load_sandbox, print_result
from portside.commands.ui.output import echo

_unless_stopped_option = click.option("--unless-stopped", is_flag=True, help="Do nothing if you stopped the sandbox.")


@click.command()
@options.name_argument
@_unless_stopped_option
@options.unenforced_option
@options.qr_file_option
@options.input_options
def start(name: str, unless_stopped: bool) -> None:
    """Start a sandbox in the background, building it if need be."""
    from portside.flows.deploy import lifecycle

    sandbox = lifecycle.start(build_context(), name, unless_stopped=unless_stopped)
    print_result(name, f"{sandbox.name} is {'running' if sandbox.record.running else 'stopped'}.")


@click.command()
@options.name_argument
@options.unenforced_option
@options.qr_file_option
@options.input_options
def restart(name: str) -> None:
    """Restart a sandbox's agent, and wait until it is connected.

    The checks of `start` run before anything stops. A stopped sandbox is started.
    """
    from portside.flows.deploy import lifecycle

    sandbox = lifecycle.restart(build_context(), name)
    debug.log_change(f"Restarted {sandbox.name}")
    print_result(name, f"{sandbox.name} is running again.")


@click.command()
@options.name_argument
@options.json_option
def stop(name: str) -> None:
    """Stop a sandbox. It stays stopped, after a reboot too."""
    from portside.flows.deploy import lifecycle

    print_result(name, f"{lifecycle.stop(build_context(), name).name} is stopped.")


@click.command()
@options.name_argument
@_unless_stopped_option
@options.env_file_option
@options.verify_option
@options.yes_option
def serve(name: str, unless_stopped: bool) -> None:
    """Run a sandbox in the foreground, for a service manager.

    On Podman, Docker and Kubernetes this runs only the supervisor, and the bot keeps running without it.
    """
    from portside import spawn

    services, sandbox = load_sandbox(name)
    if not unless_stopped:
        from portside.flows.deploy import lifecycle

        sandbox = lifecycle.prepare_to_serve(build_context(), name)
    elif not sandbox.record.running:
        echo(f"{sandbox.name} is stopped, and stays so.")
        return
    # The supervisor gets a fresh process, without this one's imports or variables.
    command = spawn.build_command("supervisor", sandbox.id) + (["--standby"] if unless_stopped else [])
    os.execve(command[0], command, services.build_daemon_env() | ({debug.VARIABLE: "1"} if debug.verbose else {}))


@click.command()
@options.name_argument
@click.argument("switch", type=click.Choice(["on", "off"]))
@options.json_option
def autostart(name: str, switch: str) -> None:
    """Have systemd start a sandbox after a reboot or a crash.

    Podman, Docker and Kubernetes restart the bot themselves. On those engines this starts only the supervisor, which
    handles webhooks, invites, alerts and updates to /runs.
    """
    from portside.flows.deploy import lifecycle, upgrade

    with upgrade.transaction(build_context(), name) as change:
        before = change.sandbox.record.autostart
        lifecycle.set_autostart(change, switch == "on")
    print_result(name, f"Autostart is {switch} for {change.sandbox.name}.", changed=before != (switch == "on"))


@click.command()
@options.name_argument
@click.option("--abandon", is_flag=True, help="If the engine is unreachable, leave behind what it holds.")
@options.yes_option
@options.json_option
def destroy(name: str, abandon: bool) -> None:
    """Delete a sandbox, with its conversations and tokens.

    At a terminal, it offers a backup first.
    """
    from portside.flows.backup import create
    from portside.flows.deploy import lifecycle

    sandbox = lifecycle.destroy(build_context(), name, create.offer_backup, abandon=abandon)
    debug.delete_file()
    print_result(name, f"{sandbox.name} is destroyed.")
