"""Turns the report of an import or an undo into its run's transcript and summary."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from portside.domain.runs import RunStatus, RunSummary, StepLevel
from portside.flows.core.recorder import Recorder
from portside.legacy.report import ImportItem, ImportReport

_LEVELS: dict[str, StepLevel] = {"imported": "done", "removed": "done", "failed": "error"}


def format_outcomes(items: list[ImportItem]) -> str:
    counts = Counter(item.outcome for item in items)
    return f"Items: {', '.join(f'{count} {outcome}' for outcome, count in counts.items())}."


def end_run(run: Recorder, report: ImportReport, imported: Mapping[str, str]) -> None:
    """Record the report and end the run. `imported` holds the names of the new sandboxes, by id."""
    items = defaultdict(list)
    for item in report.items:
        items[item.sandbox].append(item)
    steps = [(_LEVELS.get(item.outcome, "note"), f"{item.prefix}{item.outcome}. {item.note}") for item in report.items]
    run.append([*steps, *(("warning", warning.prefix + warning.message) for warning in report.warnings)])
    whole = _summarize(report.items, "Run `portside doctor`." if imported else "")
    run.end(*whole, {key: _summarize(items[name], f"Run `portside doctor {name}`.") for key, name in imported.items()})


def _summarize(items: list[ImportItem], next_step: str) -> tuple[RunStatus, RunSummary]:
    outcome = format_outcomes(items)
    if failed := next((item for item in items if item.outcome == "failed"), None):
        reason = f"{failed.prefix}The import failed."
        return "failed", RunSummary(outcome, reason, "Fix that, then run the command again.", failed.note)
    return "succeeded", RunSummary(outcome, next_step=next_step)
