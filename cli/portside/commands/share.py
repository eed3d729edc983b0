"""`portside share`."""

import click

from portside.commands import options
from portside.commands.options import build_context, print_result


@click.command()
@options.name_argument
@click.argument("folder", metavar="[DIR]", required=False, type=options.PATH)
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
    from portside.flows.configure import shares

    if folder is None:
        lines = shares.list_shares(build_context(), name)
        print_result(name, "\n".join(lines) or "No folder is shared.", changed=False)
    elif remove:
        gone = shares.remove(build_context(), name, folder)
        print_result(name, f"{gone.path} is no longer shared." if gone else "It was not shared.", changed=bool(gone))
    else:
        shared, changed = shares.add(build_context(), name, folder, writable=write, force=force)
        print_result(name, f"The agent {'' if changed else 'already '}sees {shares.describe(shared)}.", changed=changed)
