"""`portside usage`."""

from collections.abc import Callable
from typing import Any

import click

from portside.commands import options
from portside.commands.options import get_option, get_services
from portside.commands.ui.output import echo, print_json, print_text
from portside.domain.wording import join_names, pluralize

Document = dict[str, Any]
_SINCE_HELP = "Begin on this day: a span such as 30d, today, yesterday, or a date such as 2026-03-01."


@click.command()
@options.optional_name_argument
@click.option("--since", metavar="WHEN", help=f"{_SINCE_HELP}  [default: the last 7 days]")
@options.json_option
def usage(name: str | None, since: str | None) -> None:
    """Show the tokens that the models used, and their cost, by day.

    Without NAME, it covers every sandbox. Days are those of the sandbox's time zone.
    """
    from portside.flows.core.usage import find_first_day, list_rows
    from portside.supervisor.client.journal import refresh_journal

    services = get_services()
    sandboxes = list(services.store.list_all()) if name is None else [services.store.get(name)]
    days = [find_first_day(sandbox, since) for sandbox in sandboxes]
    for sandbox in sandboxes:
        if behind := refresh_journal(services, sandbox):
            print_text(f"The newest calls of {sandbox.name} may be missing. {behind}", err=True, colour="yellow")
    rows = [row for sandbox, day in zip(sandboxes, days, strict=True) for row in list_rows(services, sandbox, day)]
    rows.sort(key=lambda row: row["day"])
    if get_option("json"):
        print_json({"rows": rows})
    elif not sandboxes:
        print_text("There is no sandbox yet. `portside onboard` makes one.")
    elif not rows:
        subject = f"{sandboxes[0].name} has made no" if len(sandboxes) == 1 else "No sandbox has made a"
        print_text(f"{subject} model call since {min(days)}.")
    else:
        _print_usage(rows, sandboxes[0].name if len(sandboxes) == 1 else "", min(days))


def _print_usage(rows: list[Document], name: str, first_day: str) -> None:
    """Print one sandbox's days by model. With no name, print each day by sandbox, and the models in the totals."""
    from portside.commands.ui.usage_report import format_table
    from portside.flows.core.usage import add_up

    providers: dict[str, set[str]] = {}
    for row in rows:
        providers.setdefault(row["model"], set()).add(row["provider"])

    def name_model(row: Document) -> str:
        if not row["model"]:
            return f"other at {row['provider']}"
        return f"{row['provider']}/{row['model']}" if len(providers[row["model"]]) > 1 else str(row["model"])

    def total_by(key: Callable[[Document], Any]) -> list[tuple[Any, Document]]:
        groups: dict[Any, list[Document]] = {}
        for row in rows:
            groups.setdefault(key(row), []).append(row)
        return [(label, add_up(group)) for label, group in groups.items()]

    def list_models(wanted: Callable[[Document], object]) -> str:
        names = list(dict.fromkeys(name_model(row) for row in rows if wanted(row)))
        return join_names(names)

    by_day = total_by(lambda row: (row["day"], name_model(row) if name else row["sandbox"]))
    totals = total_by(lambda row: name_model(row) if name else f"{row['sandbox']}: {name_model(row)}")
    totals.sort(key=lambda each: (-(each[1]["cost"] or 0), -each[1]["inputTokens"]))
    total = add_up(rows)
    totals += [("all", total)] if len(totals) > 1 else []
    print_text(f"{name or 'The sandboxes'} made {pluralize(total['calls'], 'call')} to models since {first_day}.")
    echo(format_table("MODEL" if name else "SANDBOX", [(day, label, each) for (day, label), each in by_day], totals))
    if unpriced := list_models(lambda row: row["cost"] is None and row["inputTokens"] + row["outputTokens"]):
        print_text(f"No price is known for {unpriced}.")
    if uncounted := list_models(lambda row: row["uncountedCalls"]):
        print_text(f"The provider gave no count for {pluralize(total['uncountedCalls'], 'call')}, to {uncounted}.")
