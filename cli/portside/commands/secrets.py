"""`portside secrets`."""

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, load_sandbox, print_result
from portside.commands.ui.output import echo, print_json, print_table, print_text


@click.group()
def secrets() -> None:
    """Let the agent's tools use API keys that the agent never sees."""


@secrets.command()
@options.name_argument
@click.argument("variable")
@click.option("--host", metavar="HOST", help="The host to allow and send the key to, such as api.example.com.")
@click.option("--header", metavar="HEADER", help="The header that carries it, such as Authorization or X-Api-Key.")
@options.input_options
def add(name: str, variable: str, host: str | None, header: str | None) -> None:
    """Add a key, or replace its value.

    The value comes from a masked prompt, or from VARIABLE in your environment. The agent gets a placeholder in
    VARIABLE, which the proxy replaces with the key only in --header of requests to --host. To use the key with a
    second host, add it again.

    GITHUB_TOKEN, and the keys of web search providers such as BRAVE_API_KEY, need no --host or --header.
    """
    from portside.flows.configure import tool_keys as keys

    context = build_context()
    variable, changed = keys.add(context, name, variable, host, header)
    rows = keys.build_report(context.services, context.services.store.get(name))["secrets"]
    places = [place for row in rows if row["variable"] == variable for place in row["sentTo"]]
    hosts = ", ".join(dict.fromkeys(place["host"] for place in places))
    message = f"{variable} is saved, and not checked." if changed else f"{variable} has that value already."
    print_result(name, f"{message} The agent holds a placeholder; the key goes only to {hosts}.", changed=changed)


@secrets.command("list")
@options.name_argument
@options.json_option
def list_keys(name: str) -> None:
    """List the keys and their hosts, without their values."""
    from portside.flows.configure import tool_keys as keys

    document = keys.build_report(*load_sandbox(name))
    name, rows = document["sandbox"], document["secrets"]
    if get_option("json"):
        print_json(document)
    elif not rows:
        print_text(f"{name} has no tool keys. To add one: portside secrets add {name} VARIABLE")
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
    """Delete a key, and block the hosts that only it needed."""
    from portside.flows.configure import tool_keys as keys

    variable, changed = keys.remove(build_context(), name, variable)
    message = f"{variable} is removed. It works elsewhere until you revoke it where it was issued."
    print_result(name, message if changed else "There is no such key, so nothing is changed.", changed=changed)
