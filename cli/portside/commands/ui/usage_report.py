"""Formats tokens and their cost, for `usage` and `status`."""

from collections.abc import Sequence
from typing import Any

from portside.domain.wording import pluralize

Document = dict[str, Any]
_HEADER = ("INPUT", "CACHED", "OUTPUT", "COST")
_WIDTH = 79
_MIN_BAR, _MAX_BAR = 9, 20


def format_tokens(count: int) -> str:
    for size, letter in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= max(size * 0.9995, 10_000):
            return f"{count / size:.{0 if count >= size * 99.95 else 1}f}{letter}"
    return f"{count:,}"


def format_cost(total: Document) -> str:
    """Return a total's cost. It ends in `+` if some calls had no count or no price."""
    # Imported late, since Tab loads this module and has to be quick.
    from portside.domain.budget import format_dollars

    if (cost := total["cost"]) is None or not (cost or total["complete"]):
        return "unknown"
    amount = format_dollars(cost)
    return amount if total["complete"] else f"{amount}+"


def format_today(total: Document | None, name: str) -> str:
    if total is None:
        return f"unknown. `portside usage {name}` says why."
    if not total["calls"]:
        return "no model calls"
    cost, tokens = format_cost(total), total["inputTokens"] + total["outputTokens"]
    parts = [f"{format_tokens(tokens)} tokens", "cost unknown" if cost == "unknown" else cost] if tokens else []
    if total["uncountedCalls"]:
        parts.append(f"{pluralize(total['uncountedCalls'], 'call')} not counted")
    elif cost.endswith("+"):
        parts.append("some with no known price")
    return ", ".join(parts)


def format_table(title: str, days: Sequence[tuple[str, str, Document]], totals: Sequence[tuple[str, Document]]) -> str:
    """Return a line with a bar for each day and label, and below those a line for each total."""
    cells: list[tuple[str, ...]] = [("DAY", title, *_HEADER)]
    for number, (day, label, total) in enumerate(days):
        cells.append(("" if number and days[number - 1][0] == day else day, label, *_format_numbers(total)))
    for number, (label, total) in enumerate(totals):
        cells.append(("" if number else "Total", label, *_format_numbers(total)))
    first, second, *rest = (max(map(len, column)) for column in zip(*cells, strict=True))
    second = min(second, _WIDTH - first - sum(rest) - 2 * len(cells[0]) - _MIN_BAR)
    pattern = f"{{:{first}}}  {{:{second}}}" + "".join(f"  {{:>{width}}}" for width in rest)
    lines = [pattern.format(day, _shorten(label, second), *numbers) for day, label, *numbers in cells]
    for number, bar in enumerate(_draw_bars([total for _, _, total in days], _WIDTH - len(lines[0]) - 2)):
        lines[number] = f"{lines[number]}  {bar}".rstrip()
    lines.insert(len(days) + 1, "")
    return "\n".join(lines)


def _draw_bars(totals: Sequence[Document], room: int) -> list[str]:
    """Return a heading and a bar for each total. The bars show cost if all that was counted has one."""
    tokens = [total["inputTokens"] + total["outputTokens"] for total in totals]
    costs = [total["cost"] for total, count in zip(totals, tokens, strict=True) if count]
    by_cost = any(costs) and None not in costs
    values = [total["cost"] or 0 for total in totals] if by_cost else tokens
    scale = min(room, _MAX_BAR) / (max(values) or 1)
    return ["BY COST" if by_cost else "BY TOKENS", *("█" * round(each * scale) or "▏" * bool(each) for each in values)]


def _format_numbers(total: Document) -> list[str]:
    counts = total["inputTokens"], total["cacheReadTokens"], total["outputTokens"]
    return [*(format_tokens(count) if any(counts) else "?" for count in counts), format_cost(total)]


def _shorten(label: str, width: int) -> str:
    """Cut the middle of a long name, since models differ at both ends."""
    return label if len(label) <= width else f"{label[:10]}…{label[11 - width :]}"
