"""`portside network`."""

from typing import Literal

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, load_sandbox, print_result
from portside.commands.ui.output import echo, format_time, print_json, print_table, print_text

MODES = {"open": "any public host that you have not denied", "strict": "allowed hosts only"}


@click.group()
def network() -> None:
    """Choose which hosts the agent may reach."""


@network.command("mode")
@options.name_argument
@click.argument("mode", type=click.Choice(("open", "strict")))
@options.json_option
def set_mode(name: str, mode: Literal["strict", "open"]) -> None:
    """Allow any public host (open), or only those listed (strict).

    In open mode, the agent can send out whatever it can read. Private addresses and denied hosts stay blocked. The
    change takes effect at once, with no restart.
    """
    from portside.flows.configure import network

    changed = network.set_network(build_context(), name, mode)
    message = f"The network is {mode}: {MODES[mode]}." if changed else f"It was {mode} already."
    print_result(name, message, changed=changed)


@network.command("list")
@options.name_argument
@options.json_option
def list_hosts(name: str) -> None:
    """Show the mode, the allowed hosts, and recently refused ones."""
    from portside.flows import reports
    from portside.parsing.hosts import NO_RULE

    services, sandbox = load_sandbox(name)
    document = reports.build_network(services, sandbox)
    if get_option("json"):
        print_json(document)
        return
    owners = {"user": "you"}
    rows = [(row["host"], f"allowed, for {owners.get(row['for'], row['for'])}") for row in document["allowed"]]
    rows += [(host, "denied by you") for host in document["denied"]]
    for row in document["refused"][:20]:
        times = "once," if row["count"] == 1 else f"{row['count']} times, last"
        reason = "" if row["reason"] == NO_RULE else f": {row['reason']}"
        rows.append((row["host"], f"refused {times} {format_time(row['lastSeen'])}{reason}"))
    print_text(f"The network is {document['mode']}: {MODES[document['mode']]}.\n")
    print_table(("HOST", "STATE"), rows)
    if any(row["reason"] == NO_RULE for row in document["refused"]):
        echo(f"\nTo allow one: portside network allow {sandbox.name} HOST")
        if document["mode"] == "strict":
            echo(f"To let it browse: portside network mode {sandbox.name} open")


@network.command()
@options.name_argument
@click.argument("host")
@options.json_option
def allow(name: str, host: str) -> None:
    """Allow a public host, such as example.com or '*.example.com'.

    This opens ports 80 and 443. For another, give HOST:PORT.
    """
    from portside.flows.configure import network

    changed = network.allow_host(build_context(), name, host)
    print_result(name, "Allowed." if changed else "It was allowed already.", changed=changed)


@network.command()
@options.name_argument
@click.argument("host")
@options.json_option
def deny(name: str, host: str) -> None:
    """Block a host, even if a wildcard or the open mode allows it."""
    from portside.flows.configure import network

    changed = network.deny_host(build_context(), name, host)
    print_result(name, "Denied." if changed else "It was denied already.", changed=changed)
