"""Reads dollars and tokens as people type them. `off` is 0, which means no cap."""

import re
from decimal import Decimal

from portside.errors import UsageError
from portside.parsing.tokens import strip_invisible

OFF_WORDS = ("off", "none", "unlimited")
# A separator must group by threes, so that 5,50 is not read as 550.
_NUMBER = r"((?:[1-9][0-9]{0,2}(?:[,_ '][0-9]{3}){1,4}|[0-9]{1,15})(?:\.[0-9]{0,9})?|\.[0-9]{1,9})"
_DOLLARS = re.compile(rf"(?:us\$|\$|usd)? ?{_NUMBER} ?(k)? ?(?:\$|usd|dollars?)?")
_TOKENS = re.compile(rf"{_NUMBER} ?(k|m|b|thousand|million|billion)? ?(?:tokens?)?")
_SCALES = {"k": 10**3, "t": 10**3, "m": 10**6, "b": 10**9}
_MAX_DOLLARS, _MAX_TOKENS = 10**6, 10**13
_SHELL_HINT = "A shell drops the $5 of an unquoted amount, so leave the $ out."


def parse_dollars(raw: str, flag: str) -> float:
    remedy = f"Give US dollars from 0.01 to {_MAX_DOLLARS:,}, as 5 or 7.50, or give `off`."
    # A shell turns $5 into nothing, $20 into 0, $5.50 into .50 and $25 into 5. The last cannot be noticed.
    if not (text := _clean(raw)) or text.startswith("."):
        raise UsageError(f"{flag} needs an amount of dollars.", f"{remedy} {_SHELL_HINT}")
    amount = _parse(_DOLLARS, text)
    if amount is None:
        return 0
    if not (0 < amount <= _MAX_DOLLARS and amount == round(amount, 2)) or re.search(r"\.[0-9]{3}", text):
        raise UsageError(f"{flag} needs an amount of dollars.", f"{remedy} {_SHELL_HINT}" if amount == 0 else remedy)
    return float(amount)


def parse_tokens(raw: str, flag: str) -> int:
    amount = _parse(_TOKENS, text := _clean(raw))
    if amount is None:
        return 0
    # Some write 500.000 for half a million, which must not become 500.
    if not (0 < amount <= _MAX_TOKENS and amount == int(amount)) or re.search(r"\.[0-9]{3} ?(tokens?)?$", text):
        remedy = "Give a whole number above 0, as 500000, 1,000,000, 500k or 2M, or give `off`."
        raise UsageError(f"{flag} needs a number of tokens.", remedy)
    return int(amount)


def _clean(raw: str) -> str:
    return " ".join(strip_invisible(raw).split()).lower()


def _parse(pattern: re.Pattern[str], text: str) -> Decimal | None:
    """Return None for `off`, and -1 for text that is no amount."""
    if text in OFF_WORDS:
        return None
    if not (found := pattern.fullmatch(text)):
        return Decimal(-1)
    return Decimal(re.sub(r"[,_ ']", "", found[1])) * (_SCALES[found[2][0]] if found[2] else 1)
