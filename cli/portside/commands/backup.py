"""`portside backup` and `portside restore`."""

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, print_document, print_result


@click.command()
@options.optional_name_argument
@click.argument("file", type=options.PATH, required=False)
@click.option("--all", "every", is_flag=True, help="Back up every sandbox, to DIR/NAME.backup.")
@click.option("--with-secrets", is_flag=True, help="Include tokens and keys, and encrypt the file with a passphrase.")
@options.env_file_option
@options.non_interactive_option
@options.yes_option
@options.json_option
def backup(name: str | None, file: str | None, every: bool, with_secrets: bool) -> int:
    """Write a sandbox's settings, conversations and files to FILE.

    A running agent keeps answering. The passphrase is asked for, or read from PORTSIDE_BACKUP_PASSPHRASE.
    `portside backup --all DIR` writes one archive for each sandbox.
    """
    if every:
        if name is None or file is not None:
            raise click.UsageError("--all takes one folder, and no name: portside backup --all DIR")
        from portside.commands.ui.batch_report import print_batch
        from portside.flows.batch.backup import back_up_all

        return print_batch(back_up_all(build_context(), name, with_secrets=with_secrets), get_option("json"))
    if name is None or file is None:
        raise click.UsageError(f"Missing argument '{'NAME' if name is None else 'FILE'}'.")
    from portside.flows.backup import create

    written = create.back_up(build_context(), name, file, with_secrets=with_secrets)
    document = {"sandbox": written.name, "file": str(written.path), "bytes": written.size, "withSecrets": with_secrets}
    print_document(document, written.message)
    return 0


@click.command()
@click.argument("file", type=options.PATH)
@click.option("--name", metavar="NAME", help="Restore it under another name.")
@options.engine_option("The engine to put it on.  [default: its own, else the first local one that works]")
@options.input_options
def restore(file: str, name: str | None, engine: str | None) -> None:
    """Restore a sandbox from a backup, without starting it.

    Tokens that the backup lacks are taken from the environment, or asked for at the first start.
    """
    from portside.flows.backup import restore

    restored = restore.restore(build_context(), file, name, engine).name
    print_result(restored, f"{restored} is restored. Start it with `portside start {restored}`.")
