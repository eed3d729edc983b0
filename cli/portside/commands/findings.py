"""Findings on a screen. A healthy check takes one line, and a fault also has its id and its remedy."""

from collections import defaultdict

import click

from portside.commands.output import echo, wrapped
from portside.doctor.findings import Finding, tally

_MARKS = {"ok": ("✓", "green"), "unchecked": ("?", None), "warning": ("!", "yellow"), "error": ("✗", "red")}
_INDENT = " " * 15
_HOST = "This host"


def show(findings: list[Finding]) -> None:
    groups: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.sandboxes[0] if len(finding.sandboxes) == 1 else _HOST].append(finding)
    for title, group in groups.items():
        # With several sandboxes, what is well with each is only counted.
        brief = title != _HOST and len(groups) > 2
        click.secho(f"{title}: {tally(group)}" if brief else title, bold=True)
        for finding in group:
            if not brief or finding.severity in ("warning", "error") or (finding.severity != "ok" and finding.remedy):
                _show_one(finding)
    echo(f"{tally(findings)}.")


def _show_one(finding: Finding) -> None:
    mark, colour = _MARKS[finding.severity]
    area = finding.id.partition(".")[0]
    subject = finding.channel if finding.channel and area != "conflict" else area
    head = f"  {mark} {subject:<10} "
    if finding.severity in ("warning", "error"):
        echo(f"{head}{finding.severity}: {finding.id}", colour=colour)
        head = _INDENT
    text = wrapped(head + finding.message, _INDENT)
    if colour == "green":
        click.secho(text[:3], fg=colour, nl=False)
        text = text[3:]
    echo(text)
    if finding.remedy:
        echo(wrapped(_INDENT + finding.remedy, _INDENT))
