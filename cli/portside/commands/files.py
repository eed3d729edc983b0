"""`portside share` and `portside cp`."""

import click

from portside.commands import options
from portside.commands.options import conclude, flow_context, noted
from portside.commands.output import echo, emit, wrapped


@click.command()
@options.name_argument
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(readable=False))
@click.option("--write", is_flag=True, help="Let the agent change and delete what is in it.")
@click.option("--force", is_flag=True, help="Share it even if it holds credentials, or code that this host runs.")
@click.option("--remove", is_flag=True, help="Stop sharing it. Nothing in it is deleted.")
@options.json_option
def share(name: str, folder: str | None, write: bool, force: bool, remove: bool) -> None:
    """Let the agent read a folder of this host, under /shared.

    A running agent is restarted. Without DIR, list what is shared.
    """
    if write and remove:
        raise click.UsageError("Give --write or --remove, not both.")
    if folder is None and (write or force or remove):
        raise click.UsageError("Missing argument 'DIR'.")
    from portside.flows import shares

    if folder is None:
        conclude(name, "\n".join(shares.listing(flow_context(), name)) or "No folder is shared.", changed=False)
    elif remove:
        gone = shares.remove(flow_context(), name, folder)
        conclude(name, f"{gone.path} is no longer shared." if gone else "It was not shared.", changed=bool(gone))
    else:
        shared, changed = shares.add(flow_context(), name, folder, writable=write, force=force)
        conclude(name, f"The agent {'' if changed else 'already '}sees {shares.describe(shared)}.", changed=changed)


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
    from portside.flows import copying

    copied = copying.copy(flow_context(), source, target)
    landed = copied.landed
    if noted("json"):
        where = {"sandbox": copied.sandbox.name, "direction": copied.direction, "path": landed.path}
        emit(where | {"files": landed.files, "bytes": landed.size, "omitted": landed.omitted})
    else:
        files = f"{landed.files} file{'' if landed.files == 1 else 's'}"
        echo(wrapped(f"Copied {files} ({copying.amount(landed.size)}) to {copied.place}"))


COMMANDS = (cp, share)
