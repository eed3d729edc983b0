"""Findings on a screen. A healthy check takes one line, and a fault also has its id and its remedy."""

from collections import defaultdict

import click

from portside.commands.output import echo, styled, wrapped
from portside.doctor.findings import Finding, by_sandbox, counted, some_of, tally

_MARKS = {"error": ("✗", "red"), "warning": ("!", "yellow"), "unchecked": ("?", None), "ok": ("✓", "green")}
_INDENT = " " * 15
# With more sandboxes than this, the list goes by finding.
_MOST_LISTED = 8


def show(findings: list[Finding]) -> None:
    own = by_sandbox(each for each in findings if len(each.sandboxes) == 1)
    click.echo(styled("This host", bold=True))
    _show_host([each for each in findings if len(each.sandboxes) != 1])
    if len(own) > _MOST_LISTED:
        click.echo(styled(counted(len(own), "sandbox"), bold=True))
        _show_folded([each for group in own.values() for each in group if _needs_attention(each)])
        echo("`portside doctor NAME` shows one in full, and --json lists every finding.")
    else:
        involved = by_sandbox(findings)
        for name, group in own.items():
            # With several sandboxes, what is well with each is only counted.
            click.echo(styled(f"{name}: {tally(involved[name])}" if len(own) > 1 else name, bold=True))
            for finding in filter(_needs_attention, group) if len(own) > 1 else group:
                _show_one(finding)
    echo(f"{tally(findings)}.")


def _needs_attention(finding: Finding) -> bool:
    return finding.is_fault or (finding.severity == "unchecked" and bool(finding.remedy))


def _show_host(findings: list[Finding]) -> None:
    """Conflicts and orphans can be as many as sandboxes."""
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.id].append(finding)
    for finding_id, group in alike.items():
        for finding in group[:_MOST_LISTED]:
            _show_one(finding)
        if len(group) > _MOST_LISTED:
            echo(f"{_INDENT}--json lists {len(group) - _MOST_LISTED} more of {finding_id}.")


def _show_folded(findings: list[Finding]) -> None:
    """Each kind once, the worst first, in the words of the first sandbox that has it."""
    alike = defaultdict(list)
    for finding in sorted(findings, key=lambda each: list(_MARKS).index(each.severity)):
        alike[finding.severity, finding.id, finding.channel].append(finding)
    for group in alike.values():
        names = list(dict.fromkeys(finding.sandboxes[0] for finding in group))
        _show_one(group[0], f"In {some_of(names)}{f'. For {names[0]}' if len(names) > 1 else ''}:")


def _show_one(finding: Finding, where: str = "") -> None:
    mark, colour = _MARKS[finding.severity]
    area = finding.id.partition(".")[0]
    subject = finding.channel if finding.channel and area != "conflict" else area
    head = f"  {mark} {subject:<10} "
    if finding.is_fault:
        echo(f"{head}{finding.severity}: {finding.id}", colour=colour)
        head = _INDENT
    first, *rest = filter(None, [where, *finding.message.splitlines(), *finding.remedy.splitlines()])
    text = wrapped(head + first, _INDENT)
    if colour == "green":
        click.echo(styled(text[:3], fg=colour), nl=False)
        text = text[3:]
    echo(text)
    for line in rest:
        echo(wrapped(_INDENT + line, _INDENT + line.removesuffix(line.lstrip())))
    for command in finding.commands:
        echo(f"{_INDENT}  {command}")
