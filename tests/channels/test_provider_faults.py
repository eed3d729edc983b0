"""Replays every request to a provider with each fault, and with each field of the recorded reply damaged."""

import json
import random
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from portside import channels
from portside.channels import base, polling, scan, slack, telegram
from portside.channels.matrix import client
from portside.channels.qq import binding
from portside.channels.wechat import login
from portside.errors import CredentialRejected, Failure, ProviderFailure, RateLimited, UsageError
from portside.net.client import Http, Reply
from portside.net.proxy_settings import ProxySettings
from tests.support.channels.recorded_calls import FRAME, NAMES, NONCE, Clock, Replay, taped_calls
from tests.support.channels.screen import Screen
from tests.support.harness.synapse import Synapse
from tests.support.harness.world import World
from tests.support.standins.faulty import ELSEWHERE, FAULTS, IN_DOUBT, SLOW, Faulty

pytestmark = pytest.mark.prepared

POSTING = re.compile(r"(?i)sendMessage|postMessage|/messages$|/send/|batchSend")
WAITS = [name for name in NAMES if name.endswith(("find_owner", ".pair")) and name != "feishu.find_owner"]
# How many requests come before the code.
BEFORE_CODE = {"matrix": 1, "wechat": 1, "feishu": 2, "qq": 1, "wecom": 1, "dingtalk": 2}
ABSENT = object()
JUNK = (ABSENT, None, True, -1, 10**30, float("nan"), "", "*", "//[\ud800\n\x1b", "x" * 5000, [[]], {"a": {}})
MAX_FIELDS = 25
# The taped secret is encrypted under this key.
QQ_KEY = SimpleNamespace(token_bytes=bytes)


@pytest.fixture(scope="module")
def tapes(tmp_path_factory):
    """The calls, and what the real client makes of each fault on a real connection."""
    with (
        World(tmp_path_factory.mktemp("world")) as world,
        Synapse(tmp_path_factory.mktemp("synapse")) as synapse,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(base, "secrets", SimpleNamespace(token_hex=lambda _: NONCE))
        patch.setattr(binding, "secrets", QQ_KEY)
        patch.setattr(login, "_PAUSE_SECONDS", 0)
        http = Http(ProxySettings(world.internet.proxy_url, ca_pem=world.internet.ca_file.read_text()))
        calls, outcomes = taped_calls(world, synapse, http), {}
        quoted = "/".join(secret for call in calls.values() for secret in call.secrets if len(secret) < 100)
        for fault in FAULTS:
            # Plain for the slow ones, so that a busy machine still sends the request before the time is up.
            url = world.internet.serve_plain(Faulty(fault)) if fault in SLOW else "https://provider.example"
            world.internet.mount(Faulty(fault, "provider.example"))
            try:
                outcomes[fault] = http.request("POST", f"{url}/{quoted}", timeout=1 if fault in SLOW else None)
            except ProviderFailure as failure:
                outcomes[fault] = failure
        assert f"{ELSEWHERE}:443" not in world.internet.asked
    return calls, outcomes


@pytest.fixture
def replay(tapes, monkeypatch):
    """Replay a call with one step changed, check what must hold under any fault, and return the result or failure."""
    clock = Clock()
    monkeypatch.setattr(binding, "secrets", QQ_KEY)
    monkeypatch.setattr(base, "secrets", SimpleNamespace(token_hex=lambda _: NONCE))
    for module in (polling, scan, slack, telegram, client, login):
        monkeypatch.setattr(module, "time", clock)

    def run(name, index, outcome, **options):
        call, screen, clock.now = tapes[0][name], Screen(), 0
        http = Replay(call, clock, index, outcome, **options)
        try:
            result = call.run(http, screen)
        except Failure as failure:
            result = failure
            assert failure.remedy
            screen.say(failure.text)
            # The one rejection that is of an address, and of no secret.
            assert not isinstance(failure, CredentialRejected) or failure.input_id == "homeserver"
        assert http.struck
        assert clock.now < (base.OWNER_TIMEOUT + 100 if name in WAITS else 100)
        assert not any(secret in line for secret in call.secrets for line in screen.said + screen.shown)
        return result, http.asked

    return run


def requests_of(call):
    return [(index, step) for index, step in enumerate(call.steps) if step.method != FRAME]


def test_a_reply_that_cannot_be_read_in_full_is_explained_and_in_doubt(tapes):
    ends = {"drip": "timed out", "silent": "timed out", "endless": "16 MiB", "bomb": "16 MiB"}
    for fault, words in (ends | dict.fromkeys(("cut", "not http"), "broke")).items():
        assert (words in tapes[1][fault].message, tapes[1][fault].in_doubt) == (True, True), fault


@pytest.mark.parametrize("name", NAMES)
def test_no_fault_hangs_crashes_shows_a_secret_or_blames_the_token(tapes, replay, name):
    calls, outcomes = tapes
    for fault, outcome in outcomes.items():
        # At an address of one's own, the web server in front may be what checks the key.
        if name == "compatible.probe" and fault.startswith("proxy 401"):
            continue
        for index, step in requests_of(calls[name]):
            replay(name, index, outcome)
            result, _ = replay(name, index, outcome, lasting=True)
            # WhatsApp's proof only looks for a web server.
            if index == 0 and name != "whatsapp.prove":
                assert isinstance(result, ProviderFailure | UsageError), (fault, step.url)
                assert isinstance(result, RateLimited) == fault.startswith("429"), fault


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith(".send")])
def test_a_message_in_doubt_is_not_sent_twice_and_one_that_was_declined_is_tried_again(tapes, replay, name):
    (calls, outcomes), channel = tapes, channels.get_adapter(name.partition(".")[0])
    (index,) = [index for index, step in requests_of(calls[name]) if POSTING.search(step.url)]
    for fault, outcome in outcomes.items():
        result, asked = replay(name, index, outcome)
        assert sum(bool(POSTING.search(url)) for _, url in asked) == 1, fault
        assert isinstance(result, ProviderFailure), fault
        if fault in IN_DOUBT:
            assert channel.idempotent_send or not channel.may_retry(result), fault
        elif fault.startswith(("429", "503")):
            assert channel.may_retry(result), fault


@pytest.mark.parametrize("name", WAITS)
def test_a_code_on_the_screen_outlasts_one_failed_request(tapes, replay, name):
    calls, outcomes = tapes
    for index, step in requests_of(calls[name])[BEFORE_CODE.get(name.partition(".")[0], 0) :]:
        for fault in ("429 small", "429 missing", "502", "portal", "silent", "cut"):
            assert replay(name, index, outcomes[fault])[0] == calls[name].result, (fault, step.url)


def paths_in(document, path=()):
    inner = document.items() if isinstance(document, dict) else enumerate(document) if type(document) is list else ()
    for key, value in inner:
        yield (*path, key)
        # Synapse's push rules are most of a sync, and nothing reads them.
        if key != "account_data":
            yield from paths_in(value, (*path, key))


def damaged(body, path, junk):
    document = parent = json.loads(body)
    for key in path[:-1]:
        parent = parent[key]
    if junk is ABSENT:
        del parent[path[-1]]
    else:
        parent[path[-1]] = junk
    return json.dumps(document).encode()


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_no_damaged_field_crashes_blames_the_token_or_admits_others(tapes, replay, name, long):
    call, (channel_id, _, verb) = tapes[0][name], name.partition(".")
    for index, step in enumerate(call.steps):
        # With that one set, the key is rightly refused.
        paths = [path for path in paths_in(step.reply.json()) if "is_management_key" not in path]
        for path in paths if long else random.Random(index).sample(paths, min(len(paths), MAX_FIELDS)):
            for junk in JUNK:
                reply = replace(step.reply, body=damaged(step.reply.body, path, junk))
                result, _ = replay(name, index, reply)
                if isinstance(result, base.Verification):
                    stored = result.identity + result.label + "".join(result.details.values())
                    assert stored.isprintable(), path
                    assert len(stored) < 600, path
                elif verb == "find_owner" and not isinstance(result, Failure):
                    assert re.fullmatch(channels.get_manifest(channel_id).allowlist.pattern, result), path
                if verb == "find_owner":
                    list(channels.get_adapter(channel_id).parse_direct_messages(reply.json(), ""))


def test_a_locked_matrix_account_keeps_its_token(replay):
    locked = Reply(401, {}, b'{"errcode": "M_USER_LOCKED", "soft_logout": true}')
    assert "M_USER_LOCKED" in replay("matrix.prove", 0, locked)[0].message


def test_matrix_waits_out_a_short_limit_that_only_the_header_names(tapes, replay):
    limited = Reply(429, {"Retry-After": "2"}, b'{"errcode": "M_LIMIT_EXCEEDED"}')
    assert replay("matrix.prove", 0, limited)[0] == tapes[0]["matrix.prove"].result


def test_a_proxy_that_blocks_whatsapp_is_reported(tapes, replay):
    (problem,) = replay("whatsapp.prove", 0, tapes[1]["proxy 403"])[0].problems
    assert ("blocking WhatsApp" in problem.summary, problem.blocking) == (True, False)
