"""Dollars, tokens, sizes, cores, processes and --since: each is refused, or is in range however it is spelt."""

from functools import partial
from zoneinfo import ZoneInfo

from portside.errors import UsageError
from portside.parsing import amounts, limits
from portside.parsing.since import parse_since

NOW = 1_774_747_800.0
RANGES = [
    (partial(amounts.parse_dollars, flag="--daily"), 10**6),
    (partial(amounts.parse_tokens, flag="--daily-tokens"), 10**13),
    (partial(limits.parse_size, "--disk"), 1 << 50),
    (partial(limits.parse_cpus, "--cpus"), 4096),
    (partial(limits.parse_processes, "--processes"), 1 << 22),
    (partial(parse_since, now=NOW, zone=ZoneInfo("Europe/Berlin")), NOW),
]
SEEDS = [
    *(b"$1,000.50 usd", b".50", b"2.5 million tokens", b"500.000 tokens", b"1_024", b"2,5 GiB", b"500m", b"off"),
    *(b"1h 30min ago", b"yesterday", b"2:30", b"2026-03", b"2026-03-01T14:30+01:00", b"0001-01-01"),
]


def _read(parse, text):
    try:
        return parse(text)
    except UsageError as refusal:
        assert refusal.remedy
        return None


def feed(data):
    text = data.decode(errors="surrogateescape")
    for parse, most in RANGES:
        value = _read(parse, text)
        assert value is None or 0 <= value <= most
        if text.isascii() and text.isprintable():
            for spelling in (text.upper(), f" {text} ", f"\u200b{text}\u200b"):
                assert _read(parse, spelling) == value, spelling
