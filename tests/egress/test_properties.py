import json
from itertools import pairwise
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from portside.egress.hosts import Endpoint
from portside.egress.policy import Credential, Policy, Slot
from portside.egress.scrub import Scrubber
from portside.egress.swap import Swap

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

PLACEHOLDER, SECRET = "1:PH", "SECRETVALUE"
SLOT_NAMES = {"path": "/bot", "header": "authorization", "query": "key", "form": "token", "frame": "d.token"}
HOME = Endpoint("a.test", 443)
fragments = st.sampled_from([PLACEHOLDER, "/bot", "token=", "key=", "&", "?", "/", " ", '"', "%", "x"])
noise = st.lists(fragments, max_size=6).map("".join)


def written(own, text, op):
    """A request with `own[kind]` in each kind of slot, and the user's text everywhere else."""
    field = quote(text, safe="=/?:")
    return {
        "target": f"/bot{quote(own['path'], safe='')}/{quote(text, safe='/:&=')}?q={field}&key={own['query']}",
        "headers": {"Authorization": f"Bearer {own['header']}", "X-Text": text},
        "form": f"text={field}&token={own['form']}&key={PLACEHOLDER}".encode(),
        "frame": {"op": op, "token": PLACEHOLDER, "d": {"token": own["frame"], "text": text}},
    }


@seeded
@given(
    kinds=st.sets(st.sampled_from(sorted(SLOT_NAMES)), min_size=1),
    values=st.fixed_dictionaries(
        dict.fromkeys(SLOT_NAMES, st.sampled_from([PLACEHOLDER] * 3 + [f"{PLACEHOLDER}x", f"x{PLACEHOLDER}", ""]))
    ),
    text=noise,
    op=st.sampled_from([2, 2, 3, "2", 2.0, [2]]),
    endpoint=st.sampled_from(
        [HOME] * 4 + [Endpoint("a.test", 444), Endpoint("b.a.test", 443), Endpoint("ba.test", 443)]
    ),
    tls=st.sampled_from([True, True, False]),
)
def test_a_secret_leaves_only_in_its_own_slot_to_its_own_host(kinds, values, text, op, endpoint, tls):
    slots = tuple(Slot(HOME.host, kind, SLOT_NAMES[kind], when={"op": (2,)}) for kind in sorted(kinds))
    swap = Swap(Policy("", credentials=(Credential("chat", PLACEHOLDER, SECRET, slots),)), endpoint, tls=tls)
    sent = written(values, text, op)
    left = {
        "target": swap.target(sent["target"]),
        "headers": {name: swap.header(name, value) for name, value in sent["headers"].items()},
        "form": swap.form(sent["form"]),
        "frame": json.loads(swap.frame(json.dumps(sent["frame"]))),
    }
    due = {kind for kind in kinds if endpoint == HOME and tls and values[kind] == PLACEHOLDER}
    due -= set() if repr(op) == "2" else {"frame"}
    assert left == written(values | dict.fromkeys(due, SECRET), text, op)
    assert {slot.kind for _, slot in swap.made} == due


@seeded
@given(secret=st.text("ab", min_size=8, max_size=10), data=st.data())
def test_scrubbing_is_the_same_however_the_stream_is_split(secret, data):
    parts = st.sampled_from([secret, secret[:-1], secret[:4], secret[3:], "a", "b", "\n"])
    body = "".join(data.draw(st.lists(parts, max_size=8))).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=12)))
    scrubber = Scrubber([Credential("chat", "<PH>", secret, ())])
    out = b""
    for start, end in pairwise([0, *cuts, len(body)]):
        out += scrubber.feed(body[start:end])
        held = body[len(out.replace(b"<PH>", secret.encode())) : end]
        assert secret.encode().startswith(held)
    assert out + scrubber.finish() == body.replace(secret.encode(), b"<PH>")


def test_a_secret_that_begins_another_is_scrubbed_as_the_longer():
    scrubber = Scrubber([Credential("a", "A", "12345678", ()), Credential("b", "B", "12345678-more", ())])
    out = b"".join(scrubber.feed(bytes([byte])) for byte in b"12345678-more 12345678-m 12345678")
    assert out + scrubber.finish() == b"B A-m A"


def test_a_key_that_is_a_short_word_does_not_garble_replies():
    assert Scrubber([Credential("model", "PH", "ollama", ())]).text("run ollama pull") == "run ollama pull"
