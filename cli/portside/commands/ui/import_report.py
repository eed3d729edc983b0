"""Prints the report of an import: every verdict, and then for each sandbox what needs attention and what it holds."""

from collections import defaultdict

from portside.commands.ui.output import echo, print_text
from portside.domain.wording import pluralize
from portside.legacy.report import ImportReport, Verdict

# With more sandboxes than this, what each holds is left to --json.
_MAX_DETAILED = 8
# The labels of the lines that need attention, in their order, with their colours.
_ALERTS = {"failed": "red", "needs": "yellow", "lost": "yellow", "skipped": None, "note": None}
_MAX_LABEL_WIDTH = 16


def print_report(report: ImportReport) -> None:
    verdicts, is_detailed = report.verdicts, len(report.verdicts) <= _MAX_DETAILED
    sections = _group_lines(report, with_contents=is_detailed)
    for verdict in verdicts.values():
        print_text(_format_verdict(verdict), colour="green" if verdict.whole and verdict.ready else "yellow")
    for name, lines in sections.items():
        # The lines of an only sandbox follow its verdict directly.
        if [name] != list(verdicts):
            echo(f"\n{name}" if name else "")
        _print_lines(lines, "  " if name else "")
    if not is_detailed:
        print_text("\n--json also lists what each sandbox holds.")


def _format_verdict(verdict: Verdict) -> str:
    if not verdict.exists:
        return f"{verdict.name}: cannot be imported"
    return f"{verdict.name}: {'' if verdict.whole else 'not '}whole, {'' if verdict.ready else 'not '}ready to start"


def _group_lines(report: ImportReport, *, with_contents: bool) -> dict[str | None, list[tuple[str, str]]]:
    """Return a label and a text for each line, by sandbox. The lines about no sandbox come last."""
    sections: dict[str | None, list[tuple[str, str]]] = defaultdict(list)
    for name, verdict in report.verdicts.items():
        sections[name] += [("needs", need) for need in verdict.needs]
        sections[name] += verdict.contents if with_contents else ()
    for item in report.items:
        if item.outcome in ("skipped", "failed"):
            is_loss = item.outcome == "skipped" and item.sandbox in report.verdicts
            sections[item.sandbox].append(("lost" if is_loss else item.outcome, _name_channel(item.channel, item.note)))
        elif with_contents and item.outcome == "imported" and item.channel:
            sections[item.sandbox].append((item.channel, item.note))
        elif with_contents and item.outcome == "unchanged" and not item.channel:
            sections[item.sandbox].append((item.outcome, item.note))
    for warning in report.warnings:
        sections[warning.sandbox].append(("note", _name_channel(warning.channel, warning.message)))
    return {name: sections[name] for name in sorted(sections, key=lambda name: name is None) if sections[name]}


def _name_channel(channel: str | None, text: str) -> str:
    return f"{channel}: {text}" if channel else text


def _print_lines(lines: list[tuple[str, str]], margin: str) -> None:
    ranks = {label: rank for rank, label in enumerate(_ALERTS)}
    alerts = sorted((line for line in lines if line[0] in ranks), key=lambda line: ranks[line[0]])
    # Each block has a column of its own, since the alerts need the room.
    for block in filter(None, (alerts, [line for line in lines if line[0] not in ranks])):
        width = min(max(len(label) for label, _ in block), _MAX_LABEL_WIDTH)
        for label, text in block:
            print_text(f"{margin}{label:<{width}}  {text}", margin + " " * (width + 2), colour=_ALERTS.get(label))


def format_totals(report: ImportReport, *, dry_run: bool) -> str:
    """Sum the verdicts up, since a long report has scrolled them out of view."""
    names = dict.fromkeys(item.sandbox for item in report.items if item.outcome == "imported")
    new = [verdict for name, verdict in report.verdicts.items() if name in names]
    failures = len(report.failures)
    failed = f" {pluralize(failures, 'item')} failed." if failures else ""
    written = " That was a dry run: nothing was written." if dry_run else ""
    if not new:
        return (
            f"Nothing new was imported.{failed}" if not dry_run else f"There is nothing new to import.{failed}{written}"
        )
    counts = f"{len(new)} sandboxes: {sum(each.whole for each in new)} whole, {sum(each.ready for each in new)} ready"
    what = counts if new[1:] else _format_verdict(new[0])
    return f"{'Would import' if dry_run else 'Imported'} {what}.{failed}{written}"
