import gzip
import json
from urllib.parse import quote

import pytest

from tests.support.egress.rig import HOST, OTHER, PLACEHOLDER, PROVIDER_PEM, SECRET, fetch

FORM = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
ENCODED = quote(PLACEHOLDER, safe="")
ENCODED_SECRET = quote(SECRET, safe="")


@pytest.mark.parametrize("spelling", [PLACEHOLDER, ENCODED, "%3111%3aplaceholder"])
def test_a_path_slot_is_swapped_and_message_text_is_not(rig, spelling):
    rig.start()
    text = json.dumps({"text": PLACEHOLDER}).encode()
    rest = f"/send/bot{PLACEHOLDER}?text={PLACEHOLDER}&odd=%7e+%2F"
    assert fetch(rig.https(), f"/bot{spelling}{rest}", "POST", text, {"X-Note": PLACEHOLDER}).body == b"ok"
    [got] = rig.requests
    assert (got["target"], got["body"], got["headers"]["X-Note"]) == (f"/bot{SECRET}{rest}", text, PLACEHOLDER)
    assert got["headers"]["Content-Length"] == str(len(text))


@pytest.mark.parametrize(
    ("sent", "arrives"),
    [("{}", SECRET), ("Bearer {}", SECRET), ("Bot {}", SECRET), ("a b {}", PLACEHOLDER), ("{}x", PLACEHOLDER)],
)
def test_a_header_slot_is_its_whole_value_after_any_scheme(rig, sent, arrives):
    rig.start()
    fetch(rig.https(), "/", headers={"authorization": sent.format(PLACEHOLDER)})
    assert rig.requests[0]["headers"]["Authorization"] == sent.format(arrives)


def test_query_and_form_slots_leave_other_fields_byte_for_byte(rig):
    rig.start(credentials=(rig.credential(rig.slot("query", "key"), rig.slot("form", "token")),))
    fields = f"text={ENCODED}&a=%7e+b&&key={{}}&token={{}}&xtoken={ENCODED}"
    sent = fields.format(ENCODED, ENCODED)
    fetch(rig.https(), f"/?{sent}", "POST", iter([sent[:60].encode(), sent[60:].encode()]), FORM)
    assert rig.requests[0]["target"] == "/?" + fields.format(ENCODED_SECRET, ENCODED)
    assert rig.requests[0]["body"].decode() == fields.format(ENCODED, ENCODED_SECRET)


@pytest.mark.parametrize(
    "headers",
    [
        {"Content-Type": "application/json"},
        {"Content-Type": FORM["Content-Type"] + ", application/json"},
        FORM | {"Connection": "Content-Type"},
    ],
)
def test_a_body_that_may_not_be_read_as_a_form_is_left_alone(rig, headers):
    rig.start(credentials=(rig.credential(rig.slot("form", "token")),))
    body = f'{{"text": "&token={PLACEHOLDER}&"}}'.encode()
    fetch(rig.https(), "/", "POST", body, headers)
    assert rig.requests[0]["body"] == body


def test_a_host_without_a_slot_is_tunnelled_and_gets_the_placeholder(rig):
    rig.start()
    fetch(rig.https(OTHER, ca=PROVIDER_PEM), f"/bot{PLACEHOLDER}/x")
    assert rig.requests[0]["target"] == f"/bot{PLACEHOLDER}/x"
    assert rig.seen() == []


def test_slot_hosts_may_be_wildcards(rig):
    slot = rig.slot("path", "/bot", host="*.chat.test")
    rig.start(rules=(rig.rule(host="*.chat.test"),), credentials=(rig.credential(slot),))
    fetch(rig.https("eu.chat.test"), f"/bot{PLACEHOLDER}")
    assert rig.requests[0]["target"] == f"/bot{SECRET}"


@pytest.mark.parametrize(("tls", "arrives"), [(False, SECRET), (True, PLACEHOLDER)])
def test_plain_http_swaps_only_where_the_slot_allows_it(rig, tls, arrives):
    port = rig.plain_port
    rig.start(credentials=(rig.credential(rig.slot("path", "/bot", port=port, tls=tls)),))
    fetch(rig.over(rig.dial()), f"http://{HOST}:{port}/bot{PLACEHOLDER}/x")
    fetch(rig.over(rig.connect(HOST, port), port=port), f"/bot{PLACEHOLDER}/x")
    assert [got["target"] for got in rig.requests] == [f"/bot{arrives}/x"] * 2


def test_another_host_inside_a_connect_gets_421(rig):
    rig.start()
    client = rig.https()
    for host in (f"{OTHER}:{rig.port}", f"{HOST}:{rig.plain_port}"):
        assert fetch(client, f"/bot{PLACEHOLDER}/x", headers={"Host": host}).status == 421
    assert fetch(client, f"https://{OTHER}:{rig.port}/", headers={"Host": HOST}).status == 421
    assert rig.requests == []
    assert fetch(client, "/", headers={"Host": f"{HOST.upper()}.:{rig.port}"}).status == 200


def test_aliases_work_however_the_client_reaches_them(rig):
    rig.start(aliases={"chat": f"https://{HOST}:{rig.port}"})
    path = f"/via/chat/bot{PLACEHOLDER}/x?y=1"
    fetch(rig.over(rig.dial()), path)
    for own in ("127.0.0.1", "localhost"):
        fetch(rig.over(rig.dial()), f"http://{own}:3128{path}")
        fetch(rig.over(rig.connect(own, 3128), own, 3128), path)
    arrived = [(got["headers"]["Host"], got["target"]) for got in rig.requests]
    assert arrived == [(f"{HOST}:{rig.port}", f"/bot{SECRET}/x?y=1")] * 5
    assert fetch(rig.over(rig.dial()), "/via/unknown/x").status == 404


def test_a_redirect_is_passed_back_without_the_secret(rig):
    rig.start()
    location = f"https://{OTHER}:{rig.port}/bot{{}}?t={{}}"
    rig.reply_with(
        f"no {SECRET}!".encode(),
        status=302,
        reason=SECRET,
        headers={"Location": location.format(SECRET, ENCODED_SECRET)},
    )
    response = fetch(rig.https(), f"/bot{PLACEHOLDER}/x", headers={"Accept-Encoding": "gzip"})
    assert (response.status, response.reason, response.body) == (302, PLACEHOLDER, f"no {PLACEHOLDER}!".encode())
    assert response.headers["Location"] == location.format(PLACEHOLDER, ENCODED)
    assert [got["headers"]["Accept-Encoding"] for got in rig.requests] == ["identity"]


def test_a_provider_that_compresses_anyway_is_still_scrubbed(rig):
    rig.start()
    packed = gzip.compress(SECRET.encode())
    rig.reply_with(packed, headers={"Content-Encoding": "gzip"})
    client = rig.https()
    response = fetch(client, f"/bot{PLACEHOLDER}/x")
    assert (response.body, response.headers["Content-Encoding"]) == (PLACEHOLDER.encode(), None)
    assert fetch(client, "/no-swap").body == packed
    rig.reply_with(packed, headers={"Content-Encoding": "x-gzip"})
    assert fetch(client, f"/bot{PLACEHOLDER}/x").status == 502


def test_nothing_is_added_to_a_request_and_no_cookie_is_kept(rig):
    rig.start()
    rig.reply_with(headers=[("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])
    connection = rig.dial()
    for _ in range(2):
        head = (
            f"GET http://{HOST}:{rig.plain_port}/ HTTP/1.1\r\nHost: {OTHER}\r\nProxy-Authorization: x\r\nX-A: caf\xe9"
        )
        response = rig.ask(head, connection)
        assert (response.read(), response.headers.get_all("Set-Cookie")) == (b"", ["a=1", "b=2"])
    assert dict(rig.requests[1]["headers"]) == {"Host": f"{HOST}:{rig.plain_port}", "X-A": "café"}
