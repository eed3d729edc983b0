"""`portside dashboard`."""

import os

import click

from portside.commands import options
from portside.commands.ui.output import echo, print_text


@click.command()
@options.name_argument
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="The port.  [default: first free from 8750]")
def dashboard(name: str, port: int | None) -> None:
    """Print a private link to the agent's web UI, and serve it.

    It listens on loopback only, until Ctrl-C. Each run has a new link.
    """
    from portside.flows.dashboard import server

    def announce(link: str, chosen: int) -> None:
        print_text(f"Open this link, and keep it to yourself: it controls {name}.\n", err=True)
        echo(link)
        echo("\nIf your browser is on another machine, first run this there:", err=True)
        echo(f"  {_format_ssh_tunnel(chosen)}\n\nCtrl-C closes the dashboard. The agent keeps running.", err=True)

    server.serve(options.build_context(), name, port, announce)


def _format_ssh_tunnel(port: int) -> str:
    import getpass
    import shlex
    import socket

    # In an SSH session, this variable holds the address and port that the user connected to.
    session = os.environ.get("SSH_CONNECTION", "").split()
    host, ssh_port = session[2:] if len(session) == 4 else (socket.gethostname(), "22")
    try:
        login = f"{getpass.getuser()}@{host}"
    except (KeyError, OSError):
        login = host
    return shlex.join(["ssh", "-N", "-L", f"{port}:127.0.0.1:{port}", *["-p", ssh_port] * (ssh_port != "22"), login])
