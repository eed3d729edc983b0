"""`portside exec`."""

import os

import click

from portside.commands import options
from portside.commands.options import load_sandbox
from portside.errors import Failure


@click.command("exec", context_settings={"ignore_unknown_options": True})
@options.name_argument
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def run_inside(name: str, command: tuple[str, ...]) -> int:
    """Run a command inside a running sandbox.

    COMMAND gets the agent's variables, proxy and CA. Portside exits with its exit code.
    """
    from portside.engines.base import ExecStreams

    services, sandbox = load_sandbox(name)
    streams = ExecStreams(0, 1, 2, os.isatty(0) and os.isatty(1))
    code = services.engine(sandbox).exec(sandbox.instance, command, streams) if sandbox.is_provisioned else None
    if code is None:
        raise Failure(f"{sandbox.name} is not running.", f"Start it with `portside start {sandbox.name}`.")
    return code
