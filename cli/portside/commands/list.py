"""`portside list`."""

from typing import Any

import click

from portside.commands import options
from portside.commands.options import get_option, get_services
from portside.commands.ui.output import build_error_json, echo, print_error, print_json, print_table
from portside.errors import Failure


@click.command("list")
@options.json_option
def list_sandboxes() -> int:
    """List the sandboxes."""
    from portside.flows import reports

    here = get_services()
    damage: list[Failure] = []
    rows = [reports.summarise(here, sandbox) for sandbox in here.store.list_all(damage.append)]
    if get_option("json"):
        print_json({"sandboxes": rows} | (build_error_json(damage[0].message, damage[0].remedy) if damage else {}))
    elif rows:
        print_table(("NAME", "AGENT", "VERSION", "ENGINE", "STATE", "HEALTH"), map(_build_cells, rows))
    elif not damage:
        echo("There is no sandbox yet. `portside onboard` makes one.")
    if damage:
        print_error(damage[0].message, damage[0].remedy, as_json=False)
    return int(bool(damage))


def _build_cells(row: dict[str, Any]) -> list[str]:
    health = {True: "healthy", False: row["problem"] or "-", None: "not checked"}[row["healthy"]]
    return [row["name"], row["agent"], row["agentVersion"] or "-", row["engine"], row["state"], health]


COMMANDS = (list_sandboxes,)
