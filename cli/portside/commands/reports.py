"""Commands that only report."""

import sys
from typing import Any

import click

from portside.commands import options
from portside.commands.options import noted, site
from portside.commands.output import echo, emit, error_document, fail, table, wrapped
from portside.commands.settings import MODES
from portside.errors import Failure


@click.command("list")
@options.json_option
def list_sandboxes() -> int:
    """List the sandboxes."""
    from portside.flows import reports

    here = site()
    damage: list[Failure] = []
    rows = [reports.summary(here, sandbox) for sandbox in here.store.listing(damage.append)]
    if noted("json"):
        emit({"sandboxes": rows} | (error_document(damage[0].message, damage[0].remedy) if damage else {}))
    elif rows:
        table(("NAME", "AGENT", "VERSION", "ENGINE", "STATE", "HEALTH"), map(_list_cells, rows))
    elif not damage:
        echo("There is no sandbox yet. `portside onboard` makes one.")
    if damage:
        fail(damage[0].message, damage[0].remedy, as_json=False)
    return int(bool(damage))


def _list_cells(row: dict[str, Any]) -> list[str]:
    health = {True: "healthy", False: row["problem"] or "-", None: "not checked"}[row["healthy"]]
    return [row["name"], row["agent"], row["agentVersion"] or "-", row["engine"], row["state"], health]


@click.command()
@options.name_argument
@click.option("--check", is_flag=True, help="Exit 1 unless it is healthy.")
@options.json_option
def status(name: str, check: bool) -> int:
    """Show whether a sandbox is healthy.

    It is healthy when its agent answers, every active channel is connected, and its model's calls are not failing.
    """
    from portside.flows import reports

    here = site()
    document = reports.status(here, here.store.get(name))
    if noted("json"):
        emit(document)
    else:
        _print_status(document)
    return int(check and not document["healthy"])


def _print_status(document: dict[str, Any]) -> None:
    verdict = "running and healthy" if document["healthy"] else document["state"]
    if document["problem"]:
        verdict = f"not healthy: {document['problem']}"
    echo(wrapped(f"{document['name']} is {verdict}. {document['detail']}".strip()))
    model = document["model"]
    rows = [
        ("  agent", f"{document['agent']} {document['agentVersion'] or '(not built)'}, in {document['engine']}"),
        ("  model", _model_line(model) if model and model["id"] else "none yet"),
        *((f"  {row['id']}", _channel_line(row)) for row in document["channels"]),
        ("  network", f"{document['network']}: {MODES[document['network']]}"),
        *(("  share", _share_line(row)) for row in document["shares"]),
        ("  autostart", "on" if document["autostart"] else "off"),
        *((f"  snapshot {each['id']}", _snapshot_line(each)) for each in document["snapshots"]),
    ]
    table((), rows)
    if document["overrides"]:
        echo(f"Your own settings go in:\n{document['overrides']}")


def _model_line(model: dict[str, Any]) -> str:
    window = f"{model['contextWindow']:,}-token window" if model["contextWindow"] else ""
    parts = [f"{model['id']} at {model['url'] or model['provider']}", window, "" if model["checked"] else "not checked"]
    return ", ".join(filter(None, parts)) + (f". {model['problem']}" if model["problem"] else "")


def _snapshot_line(row: dict[str, Any]) -> str:
    return f"{row['agentVersion']}, before the {row['before']} of {row['taken']}"


def _share_line(row: dict[str, Any]) -> str:
    path = "".join(letter if letter.isprintable() else "?" for letter in f"{row['path']} at {row['inside']}")
    access = "writable" if row["writable"] else "read-only"
    return f"{path}, {access}" + (f". Not mounted: {row['problem']}" if row["problem"] else "")


def _channel_line(row: dict[str, Any]) -> str:
    state = row["state"]
    if state == "active":
        state = {True: "connected", False: "not connected", None: "active, connection not checked"}[row["connected"]]
    token = f"token {row['credentials']}" if row["credentials"] != "checked" and not row["connected"] else ""
    if row["credentials"] == "not paired":
        token = "" if row["problem"].count("not paired") else "not paired"
    return ", ".join(filter(None, [row["bot"], state, token])) + (f". {row['problem']}" if row["problem"] else "")


@click.command()
@options.name_argument
@click.option("--b64", is_flag=True, help="Print it for PORTSIDE_MESSAGING_PLAN_B64.")
@options.json_option
def plan(name: str, b64: bool) -> None:
    """Print a sandbox's messaging plan. It holds no secret."""
    if b64 and noted("json"):
        raise click.UsageError("--b64 and --json exclude each other.")
    document = site().store.get(name).plan.to_json()
    if b64:
        import base64
        import json

        echo(base64.b64encode(json.dumps(document, separators=(",", ":")).encode()).decode())
    else:
        emit(document)


@click.command()
@options.name_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing new lines.")
@click.option("--lines", "-n", type=click.IntRange(0), default=1000, show_default=True, metavar="N", help="How many.")
@options.json_option
def logs(name: str, follow: bool, lines: int) -> None:
    """Print the log of a sandbox's agent, supervisor and proxy."""
    if follow and noted("json"):
        raise click.UsageError("--follow and --json exclude each other.")
    from portside.supervisor.engine_log import log_of

    here = site()
    log, lines = log_of(here, here.store.get(name)), min(lines, sys.maxsize)
    if noted("json"):
        emit({"lines": log.tail(lines)})
        return
    later = log.follow() if follow else ()
    for line in log.tail(lines):
        echo(line)
    for line in later:
        echo(line)


COMMANDS = (list_sandboxes, status, plan, logs)
