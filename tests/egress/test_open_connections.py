import asyncio
import gc
import os
import select
from dataclasses import replace

import pytest
from aiohttp import web

from portside.domain.events import ProxyEvent
from portside.egress.authority import create_ca, get_certificate
from tests.support.egress.rig import HOST, OTHER, PLACEHOLDER, PROVIDER_PEM, SECRET, eventually, fetch, is_closed

SWAPPED = f"/bot{PLACEHOLDER}/x"


class Polls:
    """Long polls that the provider holds until the test lets them go."""

    def __init__(self, rig):
        self.rig, self.waiting, self.release = rig, set(), asyncio.Event()
        rig.handler = self.hold

    async def hold(self, request):
        name = request.query["name"]
        self.waiting.add(name)
        try:
            await self.release.wait()
        finally:
            self.waiting.remove(name)
        return web.Response(text=name)

    def begin(self, name, client, target=SWAPPED):
        client.request("GET", f"{target}?name={name}")
        eventually(lambda: name in self.waiting)
        return client

    def answers(self, *clients):
        self.rig.loop.call_soon_threadsafe(self.release.set)
        return [client.getresponse().read().decode() for client in clients]


def closed_already(client):
    poller = select.poll()
    poller.register(client.sock, select.POLLHUP)
    return bool(poller.poll(0))


def test_an_abandoned_long_poll_is_dropped_upstream(rig, monkeypatch):
    monkeypatch.setattr("portside.egress.tunnel._LINGER_SECONDS", 600)
    rig.start()
    polls = Polls(rig)
    polls.begin("decrypted", rig.https()).close()
    polls.begin("tunnelled", rig.https(OTHER, ca=PROVIDER_PEM)).close()
    polls.begin("plain", rig.over(rig.dial()), f"http://{OTHER}:{rig.plain_port}/").close()
    eventually(lambda: not polls.waiting)
    assert (rig.seen(), rig.log) == ([], [])


@pytest.mark.parametrize("change", ["rule", "denied", "removed", "rotated", "not private"])
def test_an_update_ends_the_calls_it_no_longer_covers_and_no_other(rig, change):
    rig.start()
    polls = Polls(rig)
    poll, bystander = polls.begin("poll", rig.https()), polls.begin("bystander", rig.https(OTHER, ca=PROVIDER_PEM))
    changes = {
        "rule": {"rules": (rig.rule("user", OTHER),)},
        "denied": {"denied": ("*.chat.test",)},
        "removed": {"credentials": ()},
        "rotated": {"credentials": (rig.credential(secret="another-real-secret"),)},
        "not private": {"rules": (rig.rule(private=False), rig.rule("user", OTHER))},
    }
    rig.proxy.update(rig.policy(**changes[change]))
    assert closed_already(poll)
    eventually(lambda: polls.waiting == {"bystander"})
    assert polls.answers(bystander) == ["bystander"]


def test_owners_that_share_a_host_end_separately(rig):
    second = rig.credential(owner="second", placeholder="222:placeholder", secret="222:a-real-secret")
    rig.start(rules=(rig.rule(), rig.rule("second")), credentials=(rig.credential(), second))
    polls = Polls(rig)
    first, kept = polls.begin("first", rig.https()), polls.begin("second", rig.https(), "/bot222:placeholder/x")
    rig.proxy.update(rig.policy(rules=(rig.rule("second"),), credentials=(second,)))
    assert closed_already(first)
    assert polls.answers(kept) == ["second"]


@pytest.mark.parametrize("change", ["rule", "new slot"])
def test_a_tunnel_ends_with_its_rule_or_when_its_host_gets_a_slot(rig, change):
    rules = (rig.rule("web", "*"), rig.rule())
    rig.start(rules=rules, credentials=())
    polls = Polls(rig)
    tunnel = polls.begin("tunnel", rig.https(ca=PROVIDER_PEM))
    rig.proxy.update(rig.policy(rules=rules[:1], credentials=()) if change == "rule" else rig.policy(rules=rules))
    assert closed_already(tunnel)
    eventually(lambda: not polls.waiting)


def test_an_equal_policy_closes_nothing(rig):
    rig.start()
    polls = Polls(rig)
    live = polls.begin("a", rig.https()), polls.begin("b", rig.https(OTHER, ca=PROVIDER_PEM))
    rig.proxy.update(rig.policy())
    assert polls.answers(*live) == ["a", "b"]


def test_a_keep_alive_connection_follows_each_new_policy(rig):
    rig.start()
    client = rig.https()
    fetch(client, SWAPPED)
    for credentials in [(rig.credential(secret="a-new-real-secret"),), ()]:
        rig.proxy.update(rig.policy(credentials=credentials))
        fetch(client, SWAPPED)
    assert [got["target"] for got in rig.requests] == [f"/bot{SECRET}/x", "/bota-new-real-secret/x", SWAPPED]
    rig.proxy.update(rig.policy(rules=()))
    assert fetch(client, SWAPPED).status == 403


def test_a_new_ca_signs_new_connections(rig):
    rig.start()
    ca_pem = create_ca("second")
    rig.proxy.update(replace(rig.policy(), ca_pem=ca_pem))
    assert fetch(rig.https(ca=get_certificate(ca_pem)), "/").status == 200
    with pytest.raises(OSError, match="certificate verify failed"):
        rig.https()
    eventually(lambda: any("may not trust the sandbox's CA" in line for line in rig.log))


def test_reply_events_are_merged_in_order_and_dropped_with_their_secret(rig):
    earlier = [
        ProxyEvent("reply", HOST, rig.port, "chat", 200, "", 5, 1.0),
        ProxyEvent("refused", "a", 1, "", 0, "", 1, 2.0),
    ]
    rig.start(earlier=earlier)
    client = rig.https()
    for status in (409, 200):
        rig.reply_with({"description": "Conflict: terminated by other getUpdates request"}, status=status)
        fetch(client, SWAPPED)
    fetch(client, "/no-swap")
    rig.proxy.update(rig.policy())
    refusal, conflict, success = rig.proxy.list_events()
    assert (conflict.status, conflict.detail) == (409, "Conflict: terminated by other getUpdates request")
    assert (success.status, success.detail, success.count) == (200, "", 6)
    assert conflict.last_seen <= success.last_seen
    rig.proxy.update(rig.policy(credentials=(rig.credential(secret="a-new-real-secret"),)))
    assert rig.proxy.list_events() == [refusal]


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ({"error": {"message": f"Bad key {SECRET}\x1b\n now"}}, f"Bad key {PLACEHOLDER} now"),
        ({"message": f"No /bot{SECRET}/x?text=hello here"}, "No [path] here"),
        ({"error": "x" * 500}, "x" * 200),
        ({"error": 7, "text": "hello"}, ""),
        (b"<html>hello</html>", ""),
    ],
)
def test_a_rejection_keeps_only_the_providers_short_reason(rig, body, detail):
    rig.start()
    rig.reply_with(body, status=401)
    fetch(rig.https(), SWAPPED)
    assert [event.detail for event in rig.proxy.list_events()] == [detail]


def test_closing_ends_everything_and_leaves_no_file_open(rig):
    def open_files():
        # A provider's TLS connection may still be saying goodbye as the loop ends. Nothing holds it then.
        gc.collect()
        return len(os.listdir("/dev/fd"))  # noqa: PTH208

    before = open_files()
    rig.start()
    polls = Polls(rig)
    clients = [polls.begin("a", rig.https()), polls.begin("b", rig.https(OTHER, ca=PROVIDER_PEM)), rig.https()]
    assert rig.proxy.is_alive()
    rig.proxy.close()
    assert not rig.proxy.is_alive()
    assert all(is_closed(client.sock) for client in clients)
    for client in clients:
        client.close()
    eventually(lambda: open_files() <= before)
    rig.proxy.update(rig.policy())
    assert rig.log == []
