"""The format of invite codes, and which invites are still open."""

import re
from collections.abc import Collection

from portside.domain.sandbox import Invite, Sandbox
from portside.errors import UsageError
from portside.plan.types import hash_text

PREFIX, LENGTH = "join-", 16
# 32 characters that are hard to confuse. A code has 80 bits.
ALPHABET = "abcdefghijkmnpqrstuvwxyz23456789"
# A fixed form lets the proxy find a code of which it has only the hash. Phones capitalise a first letter.
_CODE = re.compile(rf"{PREFIX}(?=([a-z2-9]{{{LENGTH}}}))".encode(), re.IGNORECASE)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_DAYS = 30


def find_codes(data: bytes, hashes: Collection[str]) -> set[bytes]:
    """Return the codes that have one of these hashes, as they are spelled in the data."""
    spelled = (found[0] + found[1] for found in _CODE.finditer(data))
    return {code for code in spelled if hash_text(code.decode().lower()) in hashes}


def parse_lifetime(raw: str) -> int:
    """Return a time such as 30m in seconds."""
    found = re.fullmatch(r"([0-9]{1,7}) ?([smhd])", raw.strip().lower())
    seconds = int(found[1]) * _UNITS[found[2]] if found else 0
    if not 0 < seconds <= _MAX_DAYS * _UNITS["d"]:
        raise UsageError(f"--expires is not a time of up to {_MAX_DAYS} days.", "Give one such as 30m, 24h or 7d.")
    return seconds


def list_open_invites(sandbox: Sandbox, now: float) -> list[Invite]:
    active = {channel.id for channel in sandbox.plan.active}
    return [invite for invite in sandbox.record.invites if invite.channel in active and now < invite.expires]


def drop_invites(sandbox: Sandbox, channel_id: str) -> Sandbox:
    return sandbox.with_record(invites=tuple(each for each in sandbox.record.invites if each.channel != channel_id))
