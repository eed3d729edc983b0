"""Looking runs up."""

from typing import TYPE_CHECKING, Any

import click

from portside.commands import options
from portside.commands.options import noted, site
from portside.commands.output import echo, emit, table, wrapped

if TYPE_CHECKING:
    from portside.plan.runs import Run

_MARKS = {"step": "·", "note": " ", "done": "✓", "warning": "!", "error": "✗"}


@click.group()
def runs() -> None:
    """Look up how onboardings, rebuilds and other runs went."""


@runs.command("list")
@options.optional_name
@options.json_option
def list_runs(name: str | None) -> None:
    """List the runs that are kept, newest first."""
    store = site().store
    found = store.runs.of(None if name is None else store.get(name).id)
    if noted("json"):
        emit({"runs": list(map(_document, found))})
    elif found:
        rows = ((run.id, run.sandbox or "-", run.kind, run.status, _local(run.started)) for run in found)
        table(("ID", "SANDBOX", "KIND", "STATUS", "STARTED"), rows)
    else:
        echo("There is no run yet.")


@runs.command()
@click.argument("run_id", metavar="ID")
@options.json_option
def show(run_id: str) -> None:
    """Show a run's summary, notices and transcript.

    ID may be shortened while it is unambiguous.
    """
    store = site().store
    run = store.runs.get(run_id)
    steps = store.runs.transcript(run.id)
    if noted("json"):
        lines = [{"at": _stamp(step.at), "level": step.level, "text": step.text} for step in steps]
        emit({"run": _document(run) | {"transcript": lines}})
        return
    for step in steps:
        head = f"{_local(step.at, '%H:%M:%S')} {_MARKS[step.level]} "
        for line in step.text.split("\n"):
            echo(wrapped(head + line, " " * len(head)))
            head = " " * len(head)
    took = f", took {run.ended - run.started:.0f} s" if run.ended else ""
    subject = f"{run.kind} of {run.sandbox}" if run.sandbox else run.kind
    # The summary goes last, so that a long transcript does not scroll it away.
    echo("\n" * bool(steps) + wrapped(f"Run {run.id}, {subject}: {run.status}"))
    rows = [("started", _local(run.started) + took)]
    for label, text in (
        ("outcome", run.summary.outcome),
        ("cause", run.summary.cause),
        ("next", run.summary.next_step),
    ):
        rows += [("" if number else label, line) for number, line in enumerate(text.splitlines())]
    for each in run.deliveries:
        where = each.channel if run.sandbox else f"{each.sandbox}, {each.channel}"
        rows.append(("notice", f"{where}: {each.result}. {each.detail}".strip()))
    table((), ((f"  {label}", text) for label, text in rows))


def started(run_id: str) -> None:
    """The result of --background."""
    if noted("json"):
        emit({"run": _document(site().store.runs.get(run_id))})
    else:
        echo(run_id)


def _document(run: "Run") -> dict[str, Any]:
    return {
        "id": run.id,
        "sandbox": run.sandbox,
        "kind": run.kind,
        "status": run.status,
        "background": run.background,
        "started": _stamp(run.started),
        "ended": _stamp(run.ended) if run.ended else None,
        "summary": {"outcome": run.summary.outcome, "cause": run.summary.cause, "next": run.summary.next_step},
        "deliveries": [vars(each) | {"at": _stamp(each.at)} for each in run.deliveries],
    }


def _stamp(moment: float) -> str:
    import time

    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def _local(moment: float, form: str = "%Y-%m-%d %H:%M") -> str:
    import time

    return time.strftime(form, time.localtime(moment)) if moment else "unknown"


COMMANDS = (runs,)
