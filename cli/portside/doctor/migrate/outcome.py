"""A migration's report, as the end of its run."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from portside.doctor.migrate.report import Item, Report
from portside.flows.recording import Recorder
from portside.plan.runs import Level, Status, Summary

_LEVELS: dict[str, Level] = {"imported": "done", "removed": "done", "failed": "error"}


def counts(items: list[Item]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in Counter(item.outcome for item in items).items())


def end_run(run: Recorder, report: Report, arrived: Mapping[str, str]) -> None:
    """`arrived` holds the names of the new sandboxes, by id."""
    own = defaultdict(list)
    for item in report.items:
        own[item.sandbox].append(item)
    lines: list[tuple[Level, str]] = [
        (_LEVELS.get(item.outcome, "note"), f"{_subject(item.sandbox, item.channel)}{item.outcome}. {item.note}")
        for item in report.items
    ]
    lines += [("warning", _subject(each.sandbox, each.channel) + each.message) for each in report.warnings]
    run.note(lines)
    whole = _verdict(report.items, "Run `portside doctor`." if arrived else "")
    run.end(*whole, {key: _verdict(own[name], f"Run `portside doctor {name}`.") for key, name in arrived.items()})


def _subject(*parts: str | None) -> str:
    return f"{', '.join(filter(None, parts))}: " if any(parts) else ""


def _verdict(items: list[Item], next_step: str) -> tuple[Status, Summary]:
    failed = next((item for item in items if item.outcome == "failed"), None)
    outcome = f"Items: {counts(items)}."
    if failed:
        cause = _subject(failed.sandbox, failed.channel) + failed.note
        return "failed", Summary(outcome, cause, "Put that right, then run the command again.")
    return "succeeded", Summary(outcome, next_step=next_step)
