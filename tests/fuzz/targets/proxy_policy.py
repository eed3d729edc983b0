"""A policy's document is refused as unreadable, or gives a policy that survives another trip."""

from portside.egress import document
from portside.egress.policy import Credential, Policy, Rule, Slot, Watch

POLICY = Policy(
    "CA",
    (Rule("chat", "*.a.test"),),
    (Credential("chat", "PH", "secret", (Slot("a.test", "frame", "d.token", when={"op": (2, "x")}),), (4004,)),),
    aliases={"model": "http://localhost:1"},
    watches=(Watch("chat", "hash", 1.5, "/bot.*"),),
)
SEEDS = [document.dump(POLICY, 3), b'{"version": 2}', b"[]"]


def feed(data):
    try:
        loaded = document.load(data)
    except document.Unreadable:
        return
    again = document.dump(*loaded)
    assert document.dump(*document.load(again)) == again
