"""A policy as JSON, for a proxy that runs elsewhere. It holds secrets, so no error quotes it.

An older proxy passes over keys that it does not know. A change that it must not pass over takes a new VERSION.
"""

import json

from portside import codec
from portside.egress.policy import ProxyPolicy

VERSION = 1
MAX_POLICY_BYTES = 16 << 20


class PolicyFormatError(ValueError):
    """Its text is safe to show."""


def dump(policy: ProxyPolicy, revision: int) -> bytes:
    """Of two documents, the one with the higher revision is the newer."""
    return json.dumps({"version": VERSION, "revision": revision, "policy": codec.encode(policy)}).encode()


def load(document: bytes) -> tuple[ProxyPolicy, int]:
    """The policy and its revision."""
    try:
        found = json.loads(document)
        if found["version"] <= VERSION:
            policy = codec.decode(ProxyPolicy, found["policy"], ignore_unknown=True)
            return policy, codec.decode(int, found["revision"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise PolicyFormatError("the policy is damaged") from None
    raise PolicyFormatError("the policy is from a newer Portside than the proxy's image")
