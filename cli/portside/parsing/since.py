"""Parses the WHEN of `--since`: a span such as `7d`, `today`, `yesterday`, a date, or a date and time."""

import re
from datetime import datetime, time, timedelta, tzinfo

from portside.errors import UsageError
from portside.parsing.tokens import strip_invisible

_DAY = 86400
_UNITS = {
    "s sec secs second seconds": 1,
    "m min mins minute minutes": 60,
    "h hr hrs hour hours": 3600,
    "d day days": _DAY,
    "w week weeks": 7 * _DAY,
    "mo month months": 30 * _DAY,
    "y year years": 365 * _DAY,
}
_SECONDS = {name: seconds for names, seconds in _UNITS.items() for name in names.split()}
_PART = r"([0-9]+(?:\.[0-9]+)?) ?([a-z]+) ?"
_DAYS_BACK = {"today": 0, "yesterday": 1}


def parse_since(text: str, now: float, zone: tzinfo | None) -> float:
    """Return the moment as a Unix time. Dates and times are those of `zone`, or with None those of this shell."""
    # Errors do not repeat the text, since a token pasted in the wrong place ends up here.
    try:
        moment = _parse(" ".join(strip_invisible(text).lower().split()), now, zone)
    except (ValueError, KeyError, OverflowError):
        remedy = "Give a span such as 2h or 7d, today, yesterday, 14:30, 2026-03-01 or '2026-03-01 14:30'."
        raise UsageError("The value of --since is not a time.", remedy) from None
    if moment > now:
        raise UsageError("The value of --since is in the future.", "Give an earlier time.")
    return max(moment, 0.0)


def _parse(text: str, now: float, zone: tzinfo | None) -> float:
    today = datetime.fromtimestamp(now, zone).date()
    if text in _DAYS_BACK:
        return datetime.combine(today - timedelta(_DAYS_BACK[text]), time(), zone).timestamp()
    if re.fullmatch(f"(?:{_PART})+", span := text.removesuffix(" ago")):
        return now - sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_PART, span))
    if re.fullmatch(r"[0-9]{1,2}(:[0-9]{2}){1,2}", text):
        clock = time.fromisoformat(text if text[2] == ":" else f"0{text}")
        moments = (datetime.combine(today - timedelta(days), clock, zone).timestamp() for days in (0, 1))
        return next(moment for moment in moments if moment <= now)
    moment = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"[0-9]{4}-[0-9]{2}", text) else text.upper())
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
