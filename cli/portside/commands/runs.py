"""`portside runs`."""

from typing import TYPE_CHECKING, Any

import click

from portside.commands import options
from portside.commands.options import get_option, get_services, print_document
from portside.commands.ui.output import echo, format_time, format_utc, print_json, print_table, print_text

if TYPE_CHECKING:
    from portside.domain.runs import Run

_MARKS = {"step": "·", "note": " ", "done": "✓", "warning": "!", "error": "✗"}


@click.group()
def runs() -> None:
    """Show the history of onboardings, rebuilds and other runs."""


@runs.command("list")
@options.optional_name_argument
@options.json_option
def list_runs(name: str | None) -> None:
    """List recent runs, newest first."""
    store = get_services().store
    found = store.runs.list_for(None if name is None else store.get(name).id)
    if get_option("json"):
        print_json({"runs": list(map(_to_json, found))})
    elif found:
        rows = ((run.id, run.sandbox or "-", run.kind, run.status, format_time(run.started)) for run in found)
        print_table(("ID", "SANDBOX", "KIND", "STATUS", "STARTED"), rows)
    else:
        echo("There is no run yet.")


@runs.command()
@click.argument("run_id", metavar="ID")
@options.json_option
def show(run_id: str) -> None:
    """Show a run's summary, notices and transcript.

    ID may be shortened while it is unambiguous.
    """
    store = get_services().store
    run = store.runs.get(run_id)
    steps = store.runs.read_transcript(run.id)
    if get_option("json"):
        lines = [{"at": format_utc(step.at), "level": step.level, "text": step.text} for step in steps]
        print_json({"run": _to_json(run) | {"transcript": lines}})
        return
    for step in steps:
        head = f"{format_time(step.at, '%H:%M:%S')} {_MARKS[step.level]} "
        for line in step.text.split("\n"):
            print_text(head + line, " " * len(head))
            head = " " * len(head)
    took = f", took {run.ended - run.started:.0f} s" if run.ended else ""
    subject = f"{run.kind} of {run.sandbox}" if run.sandbox else run.kind
    # The summary goes last, so that a long transcript does not scroll it away.
    print_text("\n" * bool(steps) + f"Run {run.id}, {subject}: {run.status}")
    rows = [("started", format_time(run.started) + took)]
    summary = run.summary
    for label, text in (("outcome", summary.outcome), ("cause", summary.cause), ("next", summary.next_step)):
        rows += [("" if number else label, line) for number, line in enumerate(text.splitlines())]
    for delivery in run.deliveries:
        where = delivery.channel if run.sandbox else f"{delivery.sandbox}, {delivery.channel}"
        rows.append(("notice", f"{where}: {delivery.result}. {delivery.detail}".strip()))
    print_table((), ((f"  {label}", text) for label, text in rows))


def print_started(run_id: str) -> None:
    """Print the result of --background."""
    print_document({"run": _to_json(get_services().store.runs.get(run_id))}, run_id)


def _to_json(run: "Run") -> dict[str, Any]:
    return {
        "id": run.id,
        "sandbox": run.sandbox,
        "kind": run.kind,
        "status": run.status,
        "background": run.background,
        "started": format_utc(run.started),
        "ended": format_utc(run.ended) if run.ended else None,
        "summary": {"outcome": run.summary.outcome, "cause": run.summary.cause, "next": run.summary.next_step},
        "deliveries": [vars(delivery) | {"at": format_utc(delivery.at)} for delivery in run.deliveries],
    }
