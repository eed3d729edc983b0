"""A migration's report, as the end of its run."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from portside.domain.runs import RunStatus, RunSummary, StepLevel
from portside.flows.core.recorder import Recorder
from portside.legacy.report import ImportItem, ImportReport

_LEVELS: dict[str, StepLevel] = {"imported": "done", "removed": "done", "failed": "error"}


def format_outcomes(items: list[ImportItem]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in Counter(item.outcome for item in items).items())


def end_run(run: Recorder, report: ImportReport, imported: Mapping[str, str]) -> None:
    """`arrived` holds the names of the new sandboxes, by id."""
    own = defaultdict(list)
    for item in report.items:
        own[item.sandbox].append(item)
    lines: list[tuple[StepLevel, str]] = [
        (_LEVELS.get(item.outcome, "note"), f"{_format_subject(item.sandbox, item.channel)}{item.outcome}. {item.note}")
        for item in report.items
    ]
    lines += [("warning", _format_subject(each.sandbox, each.channel) + each.message) for each in report.warnings]
    run.append(lines)
    whole = _summarize(report.items, "Run `portside doctor`." if imported else "")
    run.end(*whole, {key: _summarize(own[name], f"Run `portside doctor {name}`.") for key, name in imported.items()})


def _format_subject(*parts: str | None) -> str:
    return f"{', '.join(filter(None, parts))}: " if any(parts) else ""


def _summarize(items: list[ImportItem], next_step: str) -> tuple[RunStatus, RunSummary]:
    failed = next((item for item in items if item.outcome == "failed"), None)
    outcome = f"Items: {format_outcomes(items)}."
    if failed:
        cause = _format_subject(failed.sandbox, failed.channel) + failed.note
        return "failed", RunSummary(outcome, cause, "Put that right, then run the command again.")
    return "succeeded", RunSummary(outcome, next_step=next_step)
