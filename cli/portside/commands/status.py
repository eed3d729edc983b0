"""`portside status`."""

from typing import Any

import click

from portside.commands import options
from portside.commands.network import MODES
from portside.commands.options import get_option, load_sandbox
from portside.commands.ui.output import echo, print_json, print_table, print_text
from portside.commands.ui.usage_report import format_today

_BROWSER_STATES = {"on": "on", "off": "off", "missing": "on, but missing. Run `portside browser {name} on`."}


@click.command()
@options.name_argument
@click.option("--check", is_flag=True, help="Exit with 1 unless the sandbox is healthy.")
@options.json_option
def status(name: str, check: bool) -> int:
    """Show whether a sandbox is healthy.

    It is healthy when its agent answers, every active channel is connected, and its model's calls are not failing.
    """
    from portside.supervisor.request import request_health

    # The agent works on its answer during the imports.
    with request_health(name) as request:
        from portside.flows import reports

        services, sandbox = load_sandbox(name)
        document = reports.build_status(services, sandbox, request)
    if get_option("json"):
        print_json(document)
    else:
        _print_status(document, [(f"  snapshot {each.number}", each.describe()) for each in sandbox.record.snapshots])
    return int(check and not document["healthy"])


def _print_status(document: dict[str, Any], snapshots: list[tuple[str, str]]) -> None:
    verdict = "running and healthy" if document["healthy"] else document["state"]
    if document["problem"]:
        verdict = f"not healthy: {document['problem']}"
    print_text(f"{document['name']} is {verdict}. {document['detail']}".strip())
    model = document["model"]
    rows = [
        ("  agent", f"{document['agent']} {document['agentVersion'] or '(not built)'}, in {document['engine']}"),
        ("  model", _format_model(model) if model and model["id"] else "none yet"),
        *((f"  {row['role']}", _format_model(row)) for row in document["furtherModels"]),
        ("  today", format_today(document["usageToday"], document["name"])),
        *((f"  {row['id']}", _format_channel(row)) for row in document["channels"]),
        ("  network", f"{document['network']}: {MODES[document['network']]}"),
        ("  browser", _BROWSER_STATES[document["browser"]].format(name=document["name"])),
        *(("  share", _format_share(row)) for row in document["shares"]),
        ("  autostart", "on" if document["autostart"] else "off"),
        *snapshots,
    ]
    print_table((), rows)
    if document["overrides"]:
        echo(f"Your own settings go in:\n{document['overrides']}")


def _format_model(model: dict[str, Any]) -> str:
    window = f"{model['contextWindow']:,}-token window" if model["contextWindow"] else ""
    parts = [f"{model['id']} at {model['url'] or model['provider']}", window, "" if model["checked"] else "not checked"]
    return ", ".join(filter(None, parts)) + (f". {model['problem']}" if model["problem"] else "")


def _format_share(row: dict[str, Any]) -> str:
    path = "".join(letter if letter.isprintable() else "?" for letter in f"{row['path']} at {row['inside']}")
    access = "writable" if row["writable"] else "read-only"
    return f"{path}, {access}" + (f". Not mounted: {row['problem']}" if row["problem"] else "")


def _format_channel(row: dict[str, Any]) -> str:
    state = row["state"]
    if state == "active":
        state = {True: "connected", False: "not connected", None: "active, connection not checked"}[row["connected"]]
    token = f"token {row['credentials']}" if row["credentials"] != "checked" and not row["connected"] else ""
    if row["credentials"] == "not paired":
        # An active channel's problem says so already.
        token = "" if row["state"] == "active" else "not paired"
    return ", ".join(filter(None, [row["bot"], state, token])) + (f". {row['problem']}" if row["problem"] else "")
