"""Prints doctor's findings. A passed check takes one line, and a fault also shows its id and remedy."""

from collections import defaultdict

import click

from portside.commands.ui.output import echo, print_text, style_text, wrap
from portside.doctor.findings import Finding, format_counts, group_by_sandbox
from portside.domain.wording import join_names, pluralize

_MARKS = {"error": ("✗", "red"), "warning": ("!", "yellow"), "unchecked": ("?", None), "ok": ("✓", "green")}
_INDENT = " " * 15
# With more sandboxes than this, the output is grouped by finding.
_MAX_LISTED = 8


def print_findings(findings: list[Finding]) -> None:
    own = group_by_sandbox(each for each in findings if len(each.sandboxes) == 1)
    click.echo(style_text("This host", bold=True))
    _print_host([each for each in findings if len(each.sandboxes) != 1])
    if len(own) > _MAX_LISTED:
        click.echo(style_text(pluralize(len(own), "sandbox"), bold=True))
        _print_grouped([each for group in own.values() for each in group if _needs_attention(each)])
        print_text("`portside doctor NAME` shows one in full, and --json lists every finding.")
    else:
        involved = group_by_sandbox(findings)
        for name, group in own.items():
            # With several sandboxes, passed checks are only counted.
            click.echo(style_text(f"{name}: {format_counts(involved[name])}" if len(own) > 1 else name, bold=True))
            for finding in filter(_needs_attention, group) if len(own) > 1 else group:
                _print_finding(finding)
    echo(f"{format_counts(findings)}.")


def _needs_attention(finding: Finding) -> bool:
    return finding.is_fault or (finding.severity == "unchecked" and bool(finding.remedy))


def _print_host(findings: list[Finding]) -> None:
    """Print the host's findings, a few of each id, since there can be a conflict or orphan for every sandbox."""
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.id].append(finding)
    for finding_id, group in groups.items():
        for finding in group[:_MAX_LISTED]:
            _print_finding(finding)
        if len(group) > _MAX_LISTED:
            echo(f"{_INDENT}--json lists {len(group) - _MAX_LISTED} more of {finding_id}.")


def _print_grouped(findings: list[Finding]) -> None:
    """Print each kind of finding once, worst first, with the message of the first sandbox that has it."""
    groups = defaultdict(list)
    for finding in sorted(findings, key=lambda each: list(_MARKS).index(each.severity)):
        groups[finding.severity, finding.id, finding.channel].append(finding)
    for group in groups.values():
        names = list(dict.fromkeys(finding.sandboxes[0] for finding in group))
        _print_finding(group[0], f"In {join_names(names)}{f'. For {names[0]}' if len(names) > 1 else ''}:")


def _print_finding(finding: Finding, where: str = "") -> None:
    mark, colour = _MARKS[finding.severity]
    area = finding.id.partition(".")[0]
    subject = finding.channel if finding.channel and area != "conflict" else area
    head = f"  {mark} {subject:<10} "
    if finding.is_fault:
        echo(f"{head}{finding.severity}: {finding.id}", colour=colour)
        head = _INDENT
    first, *rest = filter(None, [where, *finding.message.splitlines(), *finding.remedy.splitlines()])
    text = wrap(head + first, _INDENT)
    if colour == "green":
        click.echo(style_text(text[:3], fg=colour), nl=False)
        text = text[3:]
    echo(text)
    for line in rest:
        print_text(_INDENT + line, _INDENT + line.removesuffix(line.lstrip()))
    for command in finding.commands:
        echo(f"{_INDENT}  {command}")
