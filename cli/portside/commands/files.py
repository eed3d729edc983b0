"""`portside share` and `portside cp`."""

import click

from portside.commands import options
from portside.commands.options import conclude, flow_context


@click.command()
@options.name_argument
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(readable=False))
@click.option("--write", is_flag=True, help="Let the agent change and delete what is in it.")
@click.option("--remove", is_flag=True, help="Stop sharing it. Nothing in it is deleted.")
@options.json_option
def share(name: str, folder: str | None, write: bool, remove: bool) -> None:
    """Let the agent read a folder of this host, under /shared.

    A running agent is restarted. Without DIR, list what is shared.
    """
    if write and remove:
        raise click.UsageError("Give --write or --remove, not both.")
    if folder is None and (write or remove):
        raise click.UsageError("Missing argument 'DIR'.")
    from portside.flows import shares

    if folder is None:
        conclude(name, "\n".join(shares.listing(flow_context(), name)) or "No folder is shared.", changed=False)
    elif remove:
        gone = shares.remove(flow_context(), name, folder)
        conclude(name, f"{gone.path} is no longer shared." if gone else "It was not shared.", changed=bool(gone))
    else:
        shared, changed = shares.add(flow_context(), name, folder, writable=write)
        conclude(name, f"The agent {'' if changed else 'already '}sees {shares.describe(shared)}.", changed=changed)


COMMANDS = (share,)
