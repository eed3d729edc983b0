"""`portside uninstall`."""

import click

from portside.commands import options
from portside.commands.options import build_context
from portside.commands.ui.output import print_text


@click.command()
@options.yes_option
def uninstall() -> None:
    """Delete every sandbox, and Portside's state, cache, units and images.

    It lists them first, and at a terminal it offers backups. Your own files stay, such as shared folders and backups.
    Without a terminal it needs --yes.
    """
    from portside.flows.cleanup import uninstall

    print_text(uninstall.uninstall(build_context()))
