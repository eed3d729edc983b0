"""A policy's document is refused as unreadable, or gives a policy that survives another trip."""

from portside.egress import policy_codec
from portside.egress.policy import HostRule, InviteWatch, ProxyCredential, ProxyPolicy, Slot

POLICY = ProxyPolicy(
    "CA",
    (HostRule("chat", "*.a.test"),),
    (ProxyCredential("chat", "PH", "secret", (Slot("a.test", "frame", "d.token", when={"op": (2, "x")}),), (4004,)),),
    aliases={"model": "http://localhost:1"},
    watches=(InviteWatch("chat", "hash", 1.5, "/bot.*"),),
)
SEEDS = [policy_codec.dump(POLICY, 3), b'{"version": 2}', b"[]"]


def feed(data):
    try:
        loaded = policy_codec.load(data)
    except policy_codec.PolicyFormatError:
        return
    again = policy_codec.dump(*loaded)
    assert policy_codec.dump(*policy_codec.load(again)) == again
