"""`portside exec`."""

import os

import click

from portside.commands import options
from portside.commands.options import get_services
from portside.errors import Failure


@click.command("exec", context_settings={"ignore_unknown_options": True})
@options.name_argument
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def run_inside(name: str, command: tuple[str, ...]) -> int:
    """Run a command inside a running sandbox.

    It has the agent's variables, proxy and CA, and its exit code is passed on.
    """
    from portside.engines.base import ExecStreams

    here = get_services()
    sandbox = here.store.get(name)
    streams = ExecStreams(0, 1, 2, os.isatty(0) and os.isatty(1))
    code = here.engine(sandbox).exec(sandbox.instance, command, streams) if sandbox.is_provisioned else None
    if code is None:
        raise Failure(f"{sandbox.name} is not running.", f"Start it with `portside start {sandbox.name}`.")
    return code


COMMANDS = (run_inside,)
