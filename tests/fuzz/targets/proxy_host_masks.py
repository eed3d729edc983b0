"""A host's name that the agent chose: no secret is stored with it, wherever dots and hyphens cut the secret."""

import re

from portside.egress.host_masks import HostMasker
from tests.fuzz import calls

MASKER, SECRET = HostMasker(calls.build_model_policy()), calls.SECRET.lower()
SEEDS = [b"\x03.\x00a.\x00.b.test", b"\x05-\x00\x00", b"\x06.\x00a.\x00", b"\x00\x00" + b"a." * 50 + b"\x00.test"]


def feed(data):
    at = int.from_bytes(data[:1]) % len(SECRET)
    cut, before, after = [*(re.sub(rb"[^a-z0-9.-]", b"", each).decode() for each in data[1:].split(b"\0")), "", ""][:3]
    masked = MASKER.mask(before + SECRET[:at] + re.sub(r"\w", "", cut) + SECRET[at:] + after)
    assert SECRET not in re.sub(r"\W", "", masked) and len(masked) <= 80
    if re.fullmatch(r"[a-p.]{1,20}", before):
        assert MASKER.mask(f"{before}.test") == f"{before}.test"
