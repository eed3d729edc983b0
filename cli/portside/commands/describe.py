"""`portside describe`."""

import click

from portside.commands import completion, options
from portside.commands.options import get_option, get_services
from portside.commands.ui.output import echo, print_json


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=completion.complete_sandbox)
@options.json_option
def describe(names: tuple[str, ...]) -> None:
    """Print sandboxes as a fleet file, for `portside apply`.

    With no NAME, print all. The YAML names each secret's variable and holds no secret, so it can be kept in git.
    """
    from portside.flows.fleet.describe import build_document, format_yaml

    document = build_document(get_services(), names)
    if get_option("json"):
        print_json(document)
    else:
        echo(format_yaml(document))
