"""One archive of a sandbox, and the way back from it."""

import click

from portside.commands import options
from portside.commands.options import conclude, flow_context, noted
from portside.commands.output import echo, emit, wrapped


@click.command()
@options.name_argument
@click.argument("file", type=click.Path(readable=False))
@click.option("--with-secrets", is_flag=True, help="Include tokens and keys, and encrypt it all under a passphrase.")
@options.env_file_option
@options.non_interactive_option
@options.yes_option
@options.json_option
def backup(name: str, file: str, with_secrets: bool) -> None:
    """Write a sandbox's settings, conversations and files to FILE.

    A running agent goes on answering. The passphrase is asked for, or read from PORTSIDE_BACKUP_PASSPHRASE.
    """
    from portside.flows.backup import writing

    written = writing.back_up(flow_context(), name, file, with_secrets=with_secrets)
    if noted("json"):
        emit({"sandbox": written.name, "file": str(written.path), "bytes": written.size, "withSecrets": with_secrets})
    else:
        echo(wrapped(written.message))


@click.command()
@click.argument("file", type=click.Path(readable=False))
@click.option("--name", metavar="NAME", help="Restore it under another name.")
@options.engine_option("The engine to put it on.  [default: its own, else the first local one that works]")
@options.asking
def restore(file: str, name: str | None, engine: str | None) -> None:
    """Bring a sandbox back from a backup, unbuilt.

    Tokens that the backup lacks are taken from the environment, or asked for at the first start.
    """
    from portside.flows.backup import restoring

    restored = restoring.restore(flow_context(), file, name, engine).name
    conclude(restored, f"{restored} is restored. Start it with `portside start {restored}`.")


COMMANDS = (backup, restore)
