"""`portside secrets`."""

from typing import Any

import click

from portside.commands import options
from portside.commands.options import conclude, flow_context, noted, site
from portside.commands.output import echo, emit, table, wrapped


@click.group()
def secrets() -> None:
    """Give the agent's tools keys that it never sees."""


@secrets.command()
@options.name_argument
@click.argument("variable")
@click.option("--host", metavar="HOST", help="Where the key may go, such as api.example.com. It is then allowed.")
@click.option("--header", metavar="HEADER", help="The header that carries it, such as Authorization or X-Api-Key.")
@options.asking
def add(name: str, variable: str, host: str | None, header: str | None) -> None:
    """Add a key, or replace its value.

    The value comes from a masked prompt, or from VARIABLE. The agent gets a placeholder in VARIABLE, which becomes the
    key only in that header of that host. Add it again with another --host, and it goes to both.

    GITHUB_TOKEN, and the keys of web search providers such as BRAVE_API_KEY, need no --host or --header.
    """
    from portside.flows import secrets as keys

    context = flow_context()
    variable, changed = keys.add(context, name, variable, host, header)
    rows = keys.report(context.site, context.site.store.get(name))["secrets"]
    hosts = ", ".join(_hosts(row) for row in rows if row["variable"] == variable)
    message = f"{variable} is saved, and not checked." if changed else f"{variable} has that value already."
    conclude(name, f"{message} The agent holds a placeholder; the key goes only to {hosts}.", changed=changed)


def _hosts(row: dict[str, Any]) -> str:
    return ", ".join(dict.fromkeys(place["host"] for place in row["sentTo"]))


@secrets.command("list")
@options.name_argument
@options.json_option
def list_keys(name: str) -> None:
    """List the keys and where each goes, never a value."""
    from portside.flows import secrets as keys

    here = site()
    document = keys.report(here, here.store.get(name))
    name, rows = document["sandbox"], document["secrets"]
    if noted("json"):
        emit(document)
    elif not rows:
        echo(wrapped(f"{name} has no tool keys. To add one: portside secrets add {name} VARIABLE"))
    else:
        cells = [
            (row["variable"], "stored" if row["stored"] else "missing", place["header"], place["host"])
            for row in rows
            for place in row["sentTo"] or [{"header": "-", "host": "-"}]
        ]
        table(("VARIABLE", "VALUE", "HEADER", "HOST"), cells)
        if not all(row["stored"] for row in rows):
            echo(f"\nTo give a missing value: portside secrets add {name} VARIABLE")


@secrets.command()
@options.name_argument
@click.argument("variable")
@options.json_option
def remove(name: str, variable: str) -> None:
    """Delete a key, and close the hosts that only it opened."""
    from portside.flows import secrets as keys

    variable, changed = keys.remove(flow_context(), name, variable)
    message = f"{variable} is removed. It works elsewhere until you revoke it where it was issued."
    conclude(name, message if changed else "There is no such key, so nothing is changed.", changed=changed)


COMMANDS = (secrets,)
