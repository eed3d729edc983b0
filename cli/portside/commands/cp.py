"""`portside cp`."""

import click

from portside.commands import options
from portside.commands.options import build_context, get_option
from portside.commands.ui.output import echo, print_json, wrap


@click.command()
@click.argument("source", type=click.Path(readable=False))
@click.argument("target", type=click.Path(readable=False))
@options.json_option
def cp(source: str, target: str) -> None:
    """Copy a file or folder into or out of a sandbox.

    Write one side as NAME:path, from the agent's home. The sandbox need not be running.

    \b
      portside cp report.pdf ada:
      portside cp ada:notes ./notes
    """
    from portside.flows import copy

    copied = copy.copy(build_context(), source, target)
    landed = copied.result
    if get_option("json"):
        where = {"sandbox": copied.sandbox.name, "direction": copied.direction, "path": landed.path}
        print_json(where | {"files": landed.files, "bytes": landed.size, "omitted": landed.omitted})
    else:
        files = f"{landed.files} file{'' if landed.files == 1 else 's'}"
        echo(wrap(f"Copied {files} ({copy.format_size(landed.size)}) to {copied.destination}"))


COMMANDS = (cp,)
