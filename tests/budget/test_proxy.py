"""The proxy refuses model calls at a cap, and bounds how far the calls under way can pass it."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from aiohttp import web

from portside.domain.budget import Budget, DaySpent, Spent
from portside.domain.model import Price
from portside.egress import budget_tally, policy_codec
from portside.egress.budget import MAX_CALLS
from portside.egress.policy import ModelServer
from portside.journal.file import JournalFile
from portside.journal.spending import get_today, read_month
from tests.support.egress.rig import HOST, PLACEHOLDER, fetch, is_closed

HEADERS = {"Authorization": f"Bearer {PLACEHOLDER}", "Content-Type": "application/json"}
ZONE = "Pacific/Kiritimati"
CHAT = "/v1/chat/completions"
UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
}


class Agent:
    """Each of its calls uses 1,000 tokens, which cost $0.10."""

    def __init__(self, rig, folder):
        self.rig, self.journal = rig, JournalFile(folder)
        self.server = ModelServer("chat", HOST, rig.port, model="listed", provider="acme", price=Price(100, 100))
        self.reply = {"usage": {"prompt_tokens": 900, "completion_tokens": 100}}
        self.calls = self.open = self.most_open = self.delay = 0
        rig.handler = self.serve

    async def serve(self, request):
        self.calls += 1
        if "Upgrade" in request.headers:
            await (socket := web.WebSocketResponse()).prepare(request)
            await socket.receive()
            return socket
        # An earlier answer would end the upload, and the proxy counts only what it has passed on.
        await request.read()
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        await asyncio.sleep(self.delay)
        self.open -= 1
        return web.json_response(self.reply)

    def enforce(self, spent=(), **caps):
        parts = {"model_servers": (self.server,), "timezone": ZONE, "budget": Budget(**caps), "spent": spent}
        if not self.rig.proxy:
            self.rig.start(**parts)
            self.rig.proxy.journal.file = self.journal
        self.rig.proxy.update(policy_codec.load(policy_codec.dump(self.rig.policy(**parts), 1))[0])

    def stop(self):
        self.rig.proxy.close()
        self.rig.proxy = None

    def post(self, path=CHAT, model="listed"):
        return fetch(self.rig.https(), path, "POST", json.dumps({"model": model}), HEADERS)

    def count_answers(self, **options):
        return next(count for count in range(30) if self.post(**options).status != 200)


@pytest.fixture
def agent(rig, tmp_path):
    return Agent(rig, tmp_path)


def spent_today(usd=0, tokens=0):
    return (DaySpent("elsewhere", str(get_today(ZONE)), Spent(usd, tokens)),)


@pytest.mark.parametrize(
    "cap", [{"daily_usd": 0.3}, {"monthly_usd": 0.3}, {"daily_tokens": 3000}, {"monthly_tokens": 2001}]
)
def test_each_cap_stops_the_calls_and_is_no_fault_of_the_model(agent, cap):
    agent.enforce(**cap)
    assert agent.count_answers() == agent.calls == 3
    assert not [each for each in agent.rig.proxy.list_events() if each.kind in ("chat", "refused")]
    agent.enforce()
    assert agent.post().status == 200


def test_the_refusal_is_in_the_dialect_of_the_call_and_free_calls_pass(agent):
    agent.enforce(spent_today(usd=1), daily_usd=1)
    paths = CHAT, "/v1/messages", "/v1beta/models/listed:streamGenerateContent", "/api/chat", "/v1/images/generations"
    replies = [agent.post(path) for path in paths]
    openai, anthropic, gemini, ollama, _ = (json.loads(each.body) for each in replies)
    assert ({each.status for each in replies}, agent.calls) == ({400}, 0)
    assert (anthropic["type"], gemini["error"]["status"]) == ("error", "FAILED_PRECONDITION")
    assert {each["error"]["message"] for each in (openai, anthropic, gemini)} == {ollama["error"]}
    assert "daily limit" in ollama["error"]
    assert agent.post("/v1/messages/count_tokens").status == 200
    assert fetch(agent.rig.https(), "/v1/models", "GET", None, HEADERS).status == 200


def test_a_new_day_ends_a_daily_stop(agent, monkeypatch):
    agent.enforce(spent_today(usd=1), daily_usd=1)
    assert agent.post().status == 400
    monkeypatch.setattr(budget_tally, "get_today", lambda zone: get_today(zone) + timedelta(1))
    assert agent.post().status == 200


@pytest.mark.parametrize("keeps_folder", [True, False])
def test_a_new_proxy_counts_each_earlier_call_once(agent, keeps_folder):
    agent.enforce(daily_usd=0.5)
    agent.post(), agent.post()
    agent.stop()
    collected = read_month(agent.journal, get_today(ZONE))
    if not keeps_folder:
        agent.journal.path.unlink()
    agent.enforce(collected, daily_usd=0.5)
    agent.post()
    agent.enforce(collected, daily_usd=0.5)
    assert agent.count_answers() == 2


def test_a_damaged_journal_does_not_lift_the_cap(agent):
    agent.journal.path.write_text("not a database" * 100)
    agent.enforce(daily_usd=0.3)
    agent.post()
    agent.enforce(daily_usd=0.3)
    assert agent.count_answers() == 2


def test_a_call_with_no_count_is_not_free(agent):
    agent.reply = {}
    agent.enforce(daily_tokens=5)
    assert agent.count_answers() in (1, 2)


def test_a_voice_note_counts_by_its_size(agent):
    """Each is ten seconds of Opus, which counts as about half a cent."""
    agent.server, agent.reply = replace(agent.server, price=Price(0.25, 2)), {"text": "hello"}
    agent.enforce(daily_usd=0.05)
    replies = [fetch(agent.rig.https(), "/v1/audio/transcriptions", "POST", bytes(40_000), HEADERS) for _ in range(10)]
    assert [each.status for each in replies] == [200] * 9 + [400]


@pytest.mark.parametrize(("model", "cap"), [("gemini-dear", 0.05), ("gpt-5.6-luna", 0.004)])
def test_a_model_that_only_the_agent_names_is_not_free_beside_a_free_one(agent, model, cap):
    agent.server = replace(agent.server, price=Price(0, 0))
    agent.enforce(daily_usd=cap)
    assert agent.count_answers(model=model) == 3


def test_a_self_hosted_model_is_stopped_only_by_a_cap_in_tokens(agent):
    agent.server = replace(agent.server, price=None, is_self_hosted=True)
    agent.enforce(spent_today(1, 1000), daily_usd=1)
    assert agent.post().status == 200
    agent.enforce(spent_today(1, 1000), daily_tokens=1000)
    assert agent.post().status == 400


@pytest.mark.parametrize(("cap", "answered", "most_open"), [(2500, 3, 1), (10**7, 20, MAX_CALLS)])
def test_calls_that_come_at_once_take_turns(agent, cap, answered, most_open):
    agent.enforce(daily_tokens=cap)
    agent.delay = 0.1
    with ThreadPoolExecutor(20) as pool:
        statuses = list(pool.map(lambda _: agent.post().status, range(20)))
    assert statuses.count(200) == agent.calls == answered
    assert agent.most_open <= most_open


def test_a_cap_ends_an_open_websocket_and_refuses_the_next(agent):
    agent.enforce()
    client = agent.rig.https()
    client.request("GET", "/v1/responses", headers=HEADERS | UPGRADE)
    assert client.sock.recv(4096).startswith(b"HTTP/1.1 101")
    agent.enforce(daily_usd=5)
    assert is_closed(client.sock)
    assert fetch(agent.rig.https(), "/v1/responses", "GET", None, HEADERS | UPGRADE).status == 404
    assert agent.calls == 1


def test_a_proxy_from_before_budgets_refuses_a_policy_that_has_one(rig, monkeypatch):
    plain, capped = (policy_codec.dump(rig.policy(budget=each), 1) for each in (Budget(), Budget(daily_tokens=1)))
    monkeypatch.setattr(policy_codec, "VERSION", 3)
    policy_codec.load(plain)
    with pytest.raises(policy_codec.PolicyFormatError, match="newer Portside"):
        policy_codec.load(capped)
