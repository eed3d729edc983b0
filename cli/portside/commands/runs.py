"""Looking runs up."""

from typing import TYPE_CHECKING, Any

import click

from portside.commands import options
from portside.commands.options import get_option, get_services
from portside.commands.ui.output import echo, print_json, print_table, wrap

if TYPE_CHECKING:
    from portside.domain.runs import Run

_MARKS = {"step": "·", "note": " ", "done": "✓", "warning": "!", "error": "✗"}


@click.group()
def runs() -> None:
    """Look up how onboardings, rebuilds and other runs went."""


@runs.command("list")
@options.optional_name_argument
@options.json_option
def list_runs(name: str | None) -> None:
    """List the runs that are kept, newest first."""
    store = get_services().store
    found = store.runs.list_for(None if name is None else store.get(name).id)
    if get_option("json"):
        print_json({"runs": list(map(_to_json, found))})
    elif found:
        rows = ((run.id, run.sandbox or "-", run.kind, run.status, _format_time(run.started)) for run in found)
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
        lines = [{"at": _format_utc(step.at), "level": step.level, "text": step.text} for step in steps]
        print_json({"run": _to_json(run) | {"transcript": lines}})
        return
    for step in steps:
        head = f"{_format_time(step.at, '%H:%M:%S')} {_MARKS[step.level]} "
        for line in step.text.split("\n"):
            echo(wrap(head + line, " " * len(head)))
            head = " " * len(head)
    took = f", took {run.ended - run.started:.0f} s" if run.ended else ""
    subject = f"{run.kind} of {run.sandbox}" if run.sandbox else run.kind
    # The summary goes last, so that a long transcript does not scroll it away.
    echo("\n" * bool(steps) + wrap(f"Run {run.id}, {subject}: {run.status}"))
    rows = [("started", _format_time(run.started) + took)]
    for label, text in (
        ("outcome", run.summary.outcome),
        ("cause", run.summary.cause),
        ("next", run.summary.next_step),
    ):
        rows += [("" if number else label, line) for number, line in enumerate(text.splitlines())]
    for each in run.deliveries:
        where = each.channel if run.sandbox else f"{each.sandbox}, {each.channel}"
        rows.append(("notice", f"{where}: {each.result}. {each.detail}".strip()))
    print_table((), ((f"  {label}", text) for label, text in rows))


def print_started(run_id: str) -> None:
    """The result of --background."""
    if get_option("json"):
        print_json({"run": _to_json(get_services().store.runs.get(run_id))})
    else:
        echo(run_id)


def _to_json(run: "Run") -> dict[str, Any]:
    return {
        "id": run.id,
        "sandbox": run.sandbox,
        "kind": run.kind,
        "status": run.status,
        "background": run.background,
        "started": _format_utc(run.started),
        "ended": _format_utc(run.ended) if run.ended else None,
        "summary": {"outcome": run.summary.outcome, "cause": run.summary.cause, "next": run.summary.next_step},
        "deliveries": [vars(each) | {"at": _format_utc(each.at)} for each in run.deliveries],
    }


def _format_utc(timestamp: float) -> str:
    import time

    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp))


def _format_time(timestamp: float, pattern: str = "%Y-%m-%d %H:%M") -> str:
    import time

    return time.strftime(pattern, time.localtime(timestamp)) if timestamp else "unknown"


COMMANDS = (runs,)
