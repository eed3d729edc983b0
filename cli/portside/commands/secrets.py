"""`portside secrets`."""

from typing import Any

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, get_services, print_result
from portside.commands.ui.output import echo, print_json, print_table, wrap


@click.group()
def secrets() -> None:
    """Give the agent's tools keys that it never sees."""


@secrets.command()
@options.name_argument
@click.argument("variable")
@click.option("--host", metavar="HOST", help="Where the key may go, such as api.example.com. It is then allowed.")
@click.option("--header", metavar="HEADER", help="The header that carries it, such as Authorization or X-Api-Key.")
@options.input_options
def add(name: str, variable: str, host: str | None, header: str | None) -> None:
    """Add a key, or replace its value.

    The value comes from a masked prompt, or from VARIABLE. The agent gets a placeholder in VARIABLE, which becomes the
    key only in that header of that host. Add it again with another --host, and it goes to both.

    GITHUB_TOKEN, and the keys of web search providers such as BRAVE_API_KEY, need no --host or --header.
    """
    from portside.flows.configure import tool_keys as keys

    context = build_context()
    variable, changed = keys.add(context, name, variable, host, header)
    rows = keys.build_report(context.services, context.services.store.get(name))["secrets"]
    hosts = ", ".join(_format_hosts(row) for row in rows if row["variable"] == variable)
    message = f"{variable} is saved, and not checked." if changed else f"{variable} has that value already."
    print_result(name, f"{message} The agent holds a placeholder; the key goes only to {hosts}.", changed=changed)


def _format_hosts(row: dict[str, Any]) -> str:
    return ", ".join(dict.fromkeys(place["host"] for place in row["sentTo"]))


@secrets.command("list")
@options.name_argument
@options.json_option
def list_keys(name: str) -> None:
    """List the keys and where each goes, never a value."""
    from portside.flows.configure import tool_keys as keys

    here = get_services()
    document = keys.build_report(here, here.store.get(name))
    name, rows = document["sandbox"], document["secrets"]
    if get_option("json"):
        print_json(document)
    elif not rows:
        echo(wrap(f"{name} has no tool keys. To add one: portside secrets add {name} VARIABLE"))
    else:
        cells = [
            (row["variable"], "stored" if row["stored"] else "missing", place["header"], place["host"])
            for row in rows
            for place in row["sentTo"] or [{"header": "-", "host": "-"}]
        ]
        print_table(("VARIABLE", "VALUE", "HEADER", "HOST"), cells)
        if not all(row["stored"] for row in rows):
            echo(f"\nTo give a missing value: portside secrets add {name} VARIABLE")


@secrets.command()
@options.name_argument
@click.argument("variable")
@options.json_option
def remove(name: str, variable: str) -> None:
    """Delete a key, and close the hosts that only it opened."""
    from portside.flows.configure import tool_keys as keys

    variable, changed = keys.remove(build_context(), name, variable)
    message = f"{variable} is removed. It works elsewhere until you revoke it where it was issued."
    print_result(name, message if changed else "There is no such key, so nothing is changed.", changed=changed)


COMMANDS = (secrets,)
