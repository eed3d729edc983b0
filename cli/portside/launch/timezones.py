"""Finds the IANA name of a time zone, however it is given. Node and both agents understand nothing else."""

import io
import os
import re
import struct
import time
from collections import Counter
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from zoneinfo import ZoneInfo

from portside.errors import UsageError

_LOCALTIME = Path("/etc/localtime")
_POSIX = re.compile(r"([A-Za-z]{3,}|<[\w+-]+>)[+-]?[0-9][0-9:]*(?P<summer>[^,]*)(?P<rules>,.+)?", re.ASCII)
# The C library applies these to a summer time that comes with no rules.
_DEFAULT_RULES = ",M3.2.0,M11.1.0"
# A zone file with no history (RFC 8536), so that the POSIX string at its end decides every date.
_EMPTY_ZONE = 2 * (struct.pack(">5s15x6l", b"TZif2", 0, 0, 0, 0, 1, 4) + struct.pack(">lbb4s", 0, 0, 0, b"UTC"))
_YEAR = 366 * 86400


def parse_tz(value: str) -> str:
    """Return the zone that the TZ variable means. Empty for /etc/localtime, which follows the host."""
    text = value.strip().removeprefix(":")
    if text == str(_LOCALTIME):
        return ""
    # To the C library, an empty TZ is UTC.
    zone = _find_by_path(Path(text)) if text.startswith("/") else find_by_name(text or "UTC") or _find_by_rule(text)
    if zone:
        return zone
    remedy = "Set TZ to a name such as Europe/Berlin (`timedatectl list-timezones` lists them), or unset it."
    raise UsageError(f"TZ={value[:80]!r} is not a known time zone.", remedy)


def find_host_zone() -> str:
    # Debian notes the name too, which says more than a copy of the zone's file does.
    note = Path("/etc/timezone")
    noted = find_by_name(note.read_text().strip()) if note.is_file() and not _LOCALTIME.is_symlink() else ""
    return noted or _find_by_path(_LOCALTIME) or "UTC"


def find_by_name(text: str) -> str:
    """Return a zone's current name, or an empty string. Many systems no longer ship old names such as `Japan`."""
    return _load_names().get(re.sub(r"(?i)^(posix|right)/", "", text).lower(), "")


@cache
def _load_names() -> dict[str, str]:
    """Map every name in the tz database, in lower case, to its zone's current name."""
    # importlib.resources would add a tenth to the time of `status`.
    package = find_spec("tzdata")
    assert package and package.origin
    folder = Path(package.origin).with_name("zoneinfo")
    source, table = ((folder / name).read_text("utf-8") for name in ("tzdata.zi", "zone.tab"))
    # A zone with no slash, such as EST5EDT, is an old name too. It is read as a POSIX string.
    names = {name: name for name in re.findall(r"(?m)^Z (\S+/\S+)", source)}
    names |= {name: target for target, name in re.findall(r"(?m)^L (\S+) (\S+)", source)}
    # A country's own zone keeps its name, even where the database links it to a neighbour's.
    names |= {name: name for name in ("UTC", *re.findall(r"(?m)^\w\w\t\S+\t(\S+)", table))}
    return {name.lower(): current for name, current in names.items()}


def _find_by_path(path: Path) -> str:
    try:
        for each in (path, path.readlink() if path.is_symlink() else path, os.path.realpath(path)):
            if name := find_by_name(re.sub(r".*/zoneinfo[^/]*/", "", str(each))):
                return name
        content = path.read_bytes() if path.is_file() else b""
    except OSError:
        return ""
    # A copy of a zone file has lost its name, but its last line is its rule.
    return _find_by_rule(content.splitlines()[-1].decode(errors="replace")) if content.startswith(b"TZif") else ""


@cache
def _find_by_rule(text: str) -> str:
    """Return a zone whose clocks agree with a POSIX string, such as `CST-8`, throughout the coming year."""
    if not (parts := _POSIX.fullmatch(text)):
        return ""
    rule = text + _DEFAULT_RULES if parts["summer"] and not parts["rules"] else text
    now = int(time.time())

    def agrees(zone: ZoneInfo, step: int) -> bool:
        return all(
            datetime.fromtimestamp(moment, zone).utcoffset() == datetime.fromtimestamp(moment, wanted).utcoffset()
            for moment in range(now, now + _YEAR, step)
        )

    try:
        wanted = ZoneInfo.from_file(io.BytesIO(_EMPTY_ZONE + f"\n{rule}\n".encode()))
        abbreviation = datetime.now(wanted).tzname()
    except ValueError:
        return ""
    # Of zones that agree, prefer the same abbreviation, then a bare offset, then the one with the most aliases.
    zones = (ZoneInfo.no_cache(name) for name, _ in Counter(_load_names().values()).most_common())
    close = [zone for zone in zones if agrees(zone, _YEAR // 12)]
    close.sort(key=lambda zone: (datetime.now(zone).tzname() != abbreviation, not zone.key.startswith("Etc/")))
    return next((zone.key for zone in close if agrees(zone, 1800)), "")
