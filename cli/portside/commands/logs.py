"""`portside logs`."""

import sys
from itertools import chain

import click

from portside.commands import options
from portside.commands.options import get_option, load_sandbox
from portside.commands.ui.output import echo, print_json


@click.command()
@options.name_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing new lines.")
@click.option("--lines", "-n", type=click.IntRange(0), default=1000, show_default=True, metavar="N", help="Line count.")
@options.json_option
def logs(name: str, follow: bool, lines: int) -> None:
    """Print the log of a sandbox's agent, supervisor and proxy."""
    if follow and get_option("json"):
        raise click.UsageError("--follow and --json exclude each other.")
    from portside.supervisor.engine_log import open_log

    log, lines = open_log(*load_sandbox(name)), min(lines, sys.maxsize)
    if get_option("json"):
        print_json({"lines": log.tail(lines)})
        return
    # Following begins before the tail is read, so that no line falls between the two.
    later = log.follow() if follow else ()
    for line in chain(log.tail(lines), later):
        echo(line)
