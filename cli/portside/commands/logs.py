"""`portside logs`."""

import sys

import click

from portside.commands import options
from portside.commands.options import get_option, get_services
from portside.commands.ui.output import echo, print_json


@click.command()
@options.name_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing new lines.")
@click.option("--lines", "-n", type=click.IntRange(0), default=1000, show_default=True, metavar="N", help="How many.")
@options.json_option
def logs(name: str, follow: bool, lines: int) -> None:
    """Print the log of a sandbox's agent, supervisor and proxy."""
    if follow and get_option("json"):
        raise click.UsageError("--follow and --json exclude each other.")
    from portside.supervisor.engine_log import open_log

    here = get_services()
    log, lines = open_log(here, here.store.get(name)), min(lines, sys.maxsize)
    if get_option("json"):
        print_json({"lines": log.tail(lines)})
        return
    later = log.follow() if follow else ()
    for line in log.tail(lines):
        echo(line)
    for line in later:
        echo(line)


COMMANDS = (logs,)
