"""Invite codes on their way to the agent: what the proxy matches, and which sender each channel finds in a match."""

import json
import time
from dataclasses import replace

import aiohttp
import pytest

from portside import channels
from portside.channels.base import ChannelAdapter, Notice
from portside.domain.sandbox import Invite, OnboardingSession, Sandbox, SandboxRecord
from portside.egress.authority import get_certificate
from portside.egress.invite_scan import MAX_SCAN_BYTES
from portside.egress.policy import InviteWatch
from portside.launch import invites
from portside.net.client import Http
from portside.net.proxy_settings import ProxySettings
from portside.plan.compile import compile_channel, with_channel
from portside.plan.types import Plan, hash_text
from tests.support.egress import guarded_proxy
from tests.support.egress.rig import AUTHORITY, PATIENCE, PLACEHOLDER, eventually, fetch, trusting
from tests.support.standins.discord import Discord
from tests.support.standins.slack import Slack

CODE = "join-abcdefgh23456789"


@pytest.fixture
def wire(rig, world):
    """Start the proxy for one channel. Return the agent's values, and a function that opens an invite."""

    def start(channel, **values):
        manifest = channels.get_manifest(channel)
        plan = with_channel(Plan("ada", "tiny"), compile_channel(manifest, values), "onboard")
        record = SandboxRecord(invites=(Invite(channel, hash_text(CODE), time.time() + 600),))
        sandbox = Sandbox("1", "ada", "tiny", "any", OnboardingSession(plan), record=record)
        held, wired = guarded_proxy.compile_channel(sandbox, manifest, values)
        proxy_settings = ProxySettings(world.internet.proxy_url, ca_pem=world.internet.ca_file.read_text())
        policy = {"rules": wired.rules, "credentials": wired.credentials, "proxy_settings": proxy_settings}
        rig.start(**policy)
        return held, lambda: rig.proxy.update(rig.policy(**policy, watches=invites.build_watches(sandbox, [channel])))

    return start


def senders(channel, matches, identity=""):
    found = (channels.get_adapter(channel).parse_direct_messages(json.loads(each.text), identity) for each in matches)
    return [approach.sender for each in found for approach in each if CODE in approach.text]


def take(rig, count):
    matches = []
    eventually(lambda: matches.extend(rig.proxy.take_matches()) or len(matches) >= count)
    return matches


@pytest.mark.parametrize("compress", ["", "zlib-stream", "zstd-stream"], ids=["plain", "zlib", "zstd"])
def test_discord_is_read_on_a_socket_older_than_the_invite_and_nothing_is_lost(rig, world, wire, compress):
    bot = world.internet.mount(Discord()).new_bot()
    held, invite = wire("discord", botToken=bot.token)
    relay, url = rig.relay(), f"wss://gateway.discord.gg/?v=10&compress={compress}"

    async def new_session():
        return aiohttp.ClientSession(proxy=relay)

    async def log_in(op, frames, **fields):
        socket = await session.ws_connect(url, ssl=trusting(get_certificate(AUTHORITY)))
        await socket.send_json({"op": op, "d": {"token": held["botToken"], **fields}})
        for _ in range(frames):
            assert (await socket.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY)
        return socket

    session = rig.run(new_session())
    try:
        socket = rig.run(log_in(2, 3, intents=1 << 12 | 1 << 9 | 1 << 15))
        invite()
        bot.say(7, CODE, group=bot.channel_id)
        if compress:
            assert rig.run(socket.receive()).type in (aiohttp.WSMsgType.CLOSED, aiohttp.WSMsgType.ERROR)
            socket = rig.run(log_in(6, 3, session_id=next(iter(bot.sessions)), seq=2))
        else:
            assert json.loads(rig.run(socket.receive()).data)["d"]["content"] == "join-" + "x" * 16
        bot.say(7, "x" * (MAX_SCAN_BYTES + 300_000))
        rig.run(socket.receive())
        channels.get_adapter("discord").send(
            Http(ProxySettings(relay, ca_pem=get_certificate(AUTHORITY))), held, Notice("8", CODE, "key")
        )
        bot.say(9, CODE)
        matches = take(rig, 3)
    finally:
        rig.run(session.close())
    assert senders("discord", matches) == ["9"]
    assert senders("discord", [replace(matches[-1], text=matches[-1].text.replace("_CREATE", "_UPDATE"))]) == []


def test_slacks_socket_is_decrypted_only_while_an_invite_is_open(rig, world, wire):
    app = world.internet.mount(Slack()).new_app()
    held, invite = wire("slack", botToken=app.bot_token, appToken=app.app_token)
    proxied = Http(ProxySettings(rig.relay(), ca_pem=get_certificate(AUTHORITY)))
    tunnelled = Http(ProxySettings(rig.relay(), ca_pem=world.internet.ca_file.read_text()))

    def url():
        headers = {"Authorization": f"Bearer {held['appToken']}"}
        return proxied.request("POST", "https://slack.com/api/apps.connections.open", headers=headers).json()["url"]

    with tunnelled.open_websocket(url()) as socket:
        assert socket.receive(time.monotonic() + PATIENCE)["type"] == "hello"
        invite()
        eventually(lambda: not app.connected)
    with proxied.open_websocket(url()) as socket:
        socket.receive(time.monotonic() + PATIENCE)
        app.say("U7", CODE, group="C1")
        app.say("U9", f"`{CODE}`")
        assert CODE not in json.dumps([socket.receive(time.monotonic() + PATIENCE) for _ in range(2)])
    matches = take(rig, 2)
    assert senders("slack", matches, app.id) == ["U9"]
    assert senders("slack", matches, "A0ANOTHER") == []
    for mark in ('"bot_id": "B1", ', '"subtype": "message_changed", '):
        marked = matches[1].text.replace('"channel_type"', f'{mark}"channel_type"')
        assert senders("slack", [replace(matches[1], text=marked)], app.id) == []


def test_only_the_bots_own_poll_is_read_and_only_until_the_invite_expires(rig):
    watch = InviteWatch("chat", hash_text(CODE), time.time() + 600, channels.get_manifest("telegram").inbox_path)
    rig.start(watches=(watch,))
    client, poll = rig.https(), f"/bot{PLACEHOLDER}/getUpdates?offset=1"
    rig.reply_with({"text": CODE})
    for target in (f"/bot{PLACEHOLDER}/sendMessage?x=/getUpdates", "/bot222:another/getUpdates"):
        assert CODE.encode() in fetch(client, target).body
    assert rig.proxy.take_matches() == []

    padding = b" " * (MAX_SCAN_BYTES // 2)
    rig.reply_with(padding + CODE.encode() + padding[:-99], content_type="application/json")
    assert fetch(client, poll).body == padding + b"join-" + b"x" * 16 + padding[:-99]
    (match,) = rig.proxy.take_matches()
    assert (match.owner, match.text.strip(), CODE in repr(match)) == ("chat", CODE, False)

    rig.reply_with(CODE.encode() + 3 * padding)
    assert fetch(client, poll).body == CODE.encode() + 3 * padding
    rig.reply_with({"text": CODE})
    rig.proxy.update(rig.policy(watches=(replace(watch, expires=time.time()),)))
    fetch(client, poll)
    assert rig.proxy.take_matches() == []


def test_a_flood_of_matches_evicts_no_earlier_match(rig):
    rig.start(watches=(InviteWatch("chat", hash_text(CODE), time.time() + 600, "/bot.*"),))
    client = rig.https()
    for number in range(70):
        rig.reply_with(repr([number, CODE]).encode())
        fetch(client, f"/bot{PLACEHOLDER}/getUpdates")
    assert [each.text for each in rig.proxy.take_matches()] == [repr([number, CODE]) for number in range(64)]
    assert not [line for line in rig.log if CODE in line]


@pytest.mark.parametrize("manifest", channels.load_manifests().values(), ids=channels.load_manifests())
def test_a_channel_supports_invites_or_says_why_not(manifest):
    behaviour = channels.get_adapter(manifest.id)
    reads = type(behaviour).parse_direct_messages is not ChannelAdapter.parse_direct_messages
    assert bool(manifest.inbox_path or manifest.inbox_sockets) == reads == (not behaviour.no_invite_reason)
    assert not (reads and behaviour.no_send_reason)
