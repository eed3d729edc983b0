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
        keys = ("name", "agent", "engine", "state")
        table([key.upper() for key in keys], ([row[key] for key in keys] for row in rows))
    elif not damage:
        echo("There is no sandbox yet. `portside onboard` makes one.")
    if damage:
        fail(damage[0].message, damage[0].remedy, as_json=False)
    return int(bool(damage))


@click.command()
@options.name_argument
@options.json_option
def status(name: str) -> None:
    """Show whether a sandbox runs and its channels are connected."""
    from portside.flows import reports

    here = site()
    document = reports.status(here, here.store.get(name))
    if noted("json"):
        emit(document)
        return
    echo(wrapped(f"{document['name']} is {document['state']}. {document['detail']}".strip()))
    model = document["model"]
    rows = [
        ("  agent", f"{document['agent']} {document['agentVersion'] or '(not built)'}, in {document['engine']}"),
        ("  model", _model_line(model) if model and model["id"] else "none yet"),
        *((f"  {row['id']}", _channel_line(row)) for row in document["channels"]),
        ("  network", f"{document['network']}: {MODES[document['network']]}"),
        *(("  share", _share_line(row)) for row in document["shares"]),
        ("  autostart", "on" if document["autostart"] else "off"),
        *(("  snapshot", f"{last['agentVersion']}, {last['taken']}") for last in document["snapshots"][-1:]),
    ]
    table((), rows)
    if document["overrides"]:
        echo(f"Your own settings go in {document['overrides']}")


def _model_line(model: dict[str, Any]) -> str:
    return f"{model['id']} at {model['url'] or model['provider']}" + ("" if model["checked"] else ", not checked")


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
