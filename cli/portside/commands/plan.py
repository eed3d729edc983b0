"""`portside plan`."""

import click

from portside.commands import options
from portside.commands.options import get_option, get_services
from portside.commands.ui.output import echo, print_json


@click.command()
@options.name_argument
@click.option("--b64", is_flag=True, help="Print it in base64, for PORTSIDE_MESSAGING_PLAN_B64.")
@options.json_option
def plan(name: str, b64: bool) -> None:
    """Print a sandbox's plan: its channels and settings, without secrets."""
    if b64 and get_option("json"):
        raise click.UsageError("--b64 and --json exclude each other.")
    document = get_services().store.get(name).plan.to_json()
    if b64:
        import base64
        import json

        echo(base64.b64encode(json.dumps(document, separators=(",", ":")).encode()).decode())
    else:
        print_json(document)
