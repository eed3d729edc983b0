"""Lays out a sandbox's activity: as a report, as lines to follow, and as JSON."""

import shutil
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from portside.commands.ui.output import format_time, format_utc
from portside.domain.wording import pluralize
from portside.journal.activity import Change, Requests
from portside.journal.requests import ALLOWED, DAY, REFUSED
from portside.parsing.hosts import WEB_PORTS, Endpoint

# The lines that the summary's credentials and rows share. With the headings and the prompt, they make 24.
_SUMMARY_LINES = 14
_SUMMARY_WIDTH = 79
_MAX_HOST_WIDTH = 34


def build_document(requests: Sequence[Requests], changes: Sequence[Change], behind: str) -> dict[str, Any]:
    events = [
        {
            "time": format_utc(row.last_seen),
            "kind": "request",
            "host": row.host,
            "outcome": row.outcome,
            "credential": row.credential or None,
            "detail": row.detail,
            "port": row.port or None,
            "count": row.calls,
        }
        if isinstance(row, Requests)
        else {
            "time": format_utc(row.time),
            "kind": "change",
            "host": None,
            "outcome": None,
            "credential": None,
            "detail": row.detail,
            "port": None,
            "count": 1,
        }
        for row in _merge(requests, changes)
    ]
    return {"events": events, "behind": behind or None}


def format_lines(requests: Sequence[Requests], changes: Sequence[Change]) -> list[str]:
    lines = []
    for row in _merge(requests, changes):
        text = f"change   {row.detail}"
        if isinstance(row, Requests):
            calls = "still open" if not row.calls else f"{row.calls:,} calls" if row.calls > 1 else ""
            notes = ", ".join(filter(None, (calls, _describe(row, "with "))))
            text = f"{row.outcome}  {_format_host(row)}  {notes}".rstrip()
        lines.append(f"{format_time(row[0], '%H:%M:%S')}  {text}")
    return lines


def format_report(name: str, requests: Sequence[Requests], changes: Sequence[Change], since: float | None) -> str:
    """Return everything since that time. With None, return a summary of the last day that fits on one screen."""
    is_summary = since is None
    period = "in the last day" if since is None else f"since {format_time(max(since, 1))}"
    if not (requests or changes):
        return f"{name} has no recorded calls or changes {period}."
    pattern = "%H:%M" if since is None or since > time.time() - DAY else "%Y-%m-%d %H:%M"
    # A call with a credential comes first, so that a flood of other calls cannot push it off the screen.
    ranked = sorted(requests, key=lambda row: (not row.credential, -row.calls, -row.last_seen))
    allowed, refused = ([row for row in ranked if row.outcome == outcome] for outcome in (ALLOWED, REFUSED))
    sizes = [len(allowed), len(refused), len(changes)]
    width = _SUMMARY_WIDTH if is_summary else shutil.get_terminal_size().columns - 1
    credentials = _list_credentials(allowed, width, is_summary)
    shown = _share_rows(sizes, max(_SUMMARY_LINES - len(credentials), len(sizes))) if is_summary else sizes
    tables = _format_tables(allowed[: shown[0]], refused[: shown[1]], pattern, is_summary)
    latest = [f"{format_time(each.time, pattern)}  {each.detail}" for each in changes[sizes[2] - shown[2] :]]
    passed, stopped = (sum(row.calls for row in rows) for rows in (allowed, refused))
    lines = [f"{name} {period}: {pluralize(passed, 'call')} allowed, {stopped:,} refused.", *credentials]
    for section in (*tables, ["CHANGES", *latest]):
        lines += ["", *section] if len(section) > 1 else []
    if is_summary:
        lines = [line if len(line) <= width else f"{line[: width - 3]}..." for line in lines]
    if left_out := sum(sizes) - sum(shown):
        lines += ["", f"{pluralize(left_out, 'more row')}: portside activity {name} --since 1d"]
    return "\n".join(lines)


def _list_credentials(allowed: Sequence[Requests], width: int, is_summary: bool) -> list[str]:
    """Name every credential that was sent, even where its rows do not fit."""
    import textwrap

    used = {owner for row in allowed if row.credential for owner in row.credential.split(", ")}
    text = f"Credentials used: {', '.join(sorted(used)) or 'none'}."
    return textwrap.wrap(text, width, break_on_hyphens=False) if is_summary or sys.stdout.isatty() else [text]


def _share_rows(sizes: Sequence[int], room: int) -> list[int]:
    """Give each section a row in turn, so that a long one takes only what the others leave."""
    turns = sorted((row, section) for section, size in enumerate(sizes) for row in range(min(size, room)))
    taken = Counter(section for _, section in turns[:room])
    return [taken[section] for section in range(len(sizes))]


def _format_tables(
    allowed: Sequence[Requests], refused: Sequence[Requests], pattern: str, is_summary: bool
) -> list[list[str]]:
    """Return two tables with the same columns. A long host pushes only its own row aside, or in a summary is cut."""

    def list_cells(row: Requests) -> tuple[str, str, str, str]:
        host = _format_host(row)
        # The end of a name says whose it is.
        host = f"...{host[3 - _MAX_HOST_WIDTH :]}" if is_summary and len(host) > _MAX_HOST_WIDTH else host
        return host, f"{row.calls:,}" if row.calls else "open", format_time(row.last_seen, pattern), _describe(row)

    tables = [
        [("REACHED", "CALLS", "LAST", "CREDENTIAL"), *map(list_cells, allowed)],
        [("REFUSED", "CALLS", "LAST", "WHY"), *map(list_cells, refused)],
    ]
    hosts, calls, last = (max(len(row[column]) for table in tables for row in table) for column in range(3))
    layout = f"{{:{min(hosts, _MAX_HOST_WIDTH)}}}  {{:>{calls}}}  {{:{last}}}  {{}}"
    return [[layout.format(*row).rstrip() for row in table] for table in tables]


def _format_host(row: Requests) -> str:
    if not row.port:
        return "(other hosts)" if row.host == "*" else f"(other {row.host})"
    return row.host if row.port in WEB_PORTS else str(Endpoint(row.host, row.port))


def _describe(row: Requests, prefix: str = "") -> str:
    if row.outcome == REFUSED and not row.credential:
        return row.detail
    return " ".join(filter(None, (row.credential and prefix + row.credential, row.detail and f"({row.detail})")))


def _merge(requests: Sequence[Requests], changes: Sequence[Change]) -> list[Requests | Change]:
    rows: list[Requests | Change] = [*requests, *changes]
    return sorted(rows, key=lambda row: row[0])
