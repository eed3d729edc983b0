"""A notice from Portside itself, with no agent. Matrix's are in test_matrix.py, beside its Synapse."""

import asyncio
import json
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

import pytest
from aiohttp import web

from portside import channels
from portside.channels.base import ChannelAdapter, Notice
from portside.errors import CredentialRejected, ProviderFailure, RateLimited, TlsFailure, Unreachable
from portside.net.client import Http
from portside.net.proxy_settings import ProxySettings
from tests.support.standins import wechat
from tests.support.standins.discord import Discord
from tests.support.standins.internet import Internet
from tests.support.standins.slack import Slack
from tests.support.standins.telegram import Telegram

TEXT = "Run 1a2b failed.\nCause: ошибка 令牌 🙂"
POSTS = ("sendMessage", "chat.postMessage", "/messages", "sendmessage")


@dataclass
class Chat:
    id: str
    http: Http
    service: object
    bot: object
    owner: str
    secrets: dict

    @property
    def channel(self):
        return channels.get_adapter(self.id)

    @property
    def heard(self):
        return [(str(sent.chat_id), sent.text) for sent in self.bot.sent]

    @property
    def posted(self):
        body = self.service.requests[-1].body
        return json.loads(body) if body.startswith(b"{") else dict(parse_qsl(body.decode()))

    def send(self, text=TEXT, key="one", owner=None, files=None):
        values = channels.get_manifest(self.id).with_defaults(self.secrets)
        self.channel.send(self.http, values, Notice(owner or self.owner, text, key, files or {}))

    def failure(self, kind=ProviderFailure, **options):
        with pytest.raises(ProviderFailure) as caught:
            self.send(**options)
        assert caught.type is kind
        assert self.secrets["botToken"] not in caught.value.message + caught.value.remedy
        return caught.value

    def after_posting(self, reply):
        """The provider acts on the next message, and then answers with what `reply` gives."""
        handle = self.service.handle

        async def once(request):
            response = await handle(request)
            if not request.path.endswith(POSTS):
                return response
            self.service.handle = handle
            return await reply(request)

        self.service.handle = once


@pytest.fixture
def internet(tmp_path):
    with Internet(tmp_path) as internet:
        yield internet


@pytest.fixture
def chat(request, internet):
    kind = request.param
    http = Http(ProxySettings(internet.proxy_url, ca_pem=internet.ca_file.read_text()))
    service = internet.mount(
        {"telegram": Telegram, "slack": Slack, "discord": Discord, "wechat": wechat.WeChat}[kind]()
    )
    if kind == "slack":
        app = service.new_app()
        return Chat(kind, http, service, app, "U0OWNER", {"botToken": app.bot_token})
    bot = service.new_bot()
    if kind == "wechat":
        bot.say(bot.owner, "hello")
        return Chat(kind, http, service, bot, bot.owner, {"botToken": bot.token, "accountId": bot.id})
    bot.say(42, "hello")
    return Chat(kind, http, service, bot, "42", {"botToken": bot.token})


def on(*ids):
    return pytest.mark.parametrize("chat", ids, indirect=True)


each = on("telegram", "slack", "discord", "wechat")


@pytest.mark.parametrize("channel_id", channels.load_manifests())
def test_a_channel_sends_or_says_why_not_and_its_owner_is_the_first_person_listed(channel_id):
    channel, allowlist = channels.get_adapter(channel_id), channels.get_manifest(channel_id).allowlist.id
    assert bool(channel.no_send_reason) == (type(channel).send is ChannelAdapter.send)
    assert [channel.get_owner({allowlist: ids}) for ids in ("*,7,8", "*", "")] == ["7", "", ""]


def test_wechats_owner_is_whoever_scanned():
    assert channels.get_adapter("wechat").get_owner({"userId": "ann", "allowedIds": "bob,ann"}) == "ann"


@each
def test_the_owner_gets_the_whole_notice_and_the_agent_loses_no_message(chat):
    longest = "字" * channels.get_manifest(chat.id).text_limit
    chat.send()
    chat.send(longest, "two")
    assert chat.heard == [(chat.owner, TEXT), (chat.owner, longest)]
    assert not [call for call in chat.bot.calls if re.search("updates|connections|gateway", call, re.IGNORECASE)]


@pytest.mark.parametrize(
    ("chat", "named", "wait"),
    [("telegram", [7], 7), ("slack", [7], 7), ("discord", [0.25], 0.25), ("wechat", [], 10)],
    indirect=["chat"],
)
def test_a_rate_limit_gives_the_providers_wait_after_one_attempt(chat, named, wait):
    chat.bot.flood(2, *named)
    for _ in range(2):
        failure = chat.failure(RateLimited)
        assert (failure.retry_after, chat.channel.may_retry(failure), chat.heard) == (wait, True, [])
    chat.send()
    assert len(chat.heard) == 1


@each
def test_a_revoked_token_is_rejected_and_not_tried_again(chat):
    chat.bot.revoke()
    assert not chat.channel.may_retry(chat.failure(CredentialRejected))


@on("telegram")
@pytest.mark.parametrize(
    ("fault", "kind"), [("blocked", Unreachable), ("hang", Unreachable), ("503", Unreachable), ("429", RateLimited)]
)
def test_a_notice_that_certainly_did_not_arrive_may_be_tried_again(chat, internet, fault, kind):
    chat.http = Http(chat.http.proxy_settings, timeout=0.3 if fault == "hang" else 15)
    internet.fault("api.telegram.org", fault)
    assert chat.channel.may_retry(chat.failure(kind))


@on("telegram")
def test_an_untrusted_certificate_is_not_tried_again(chat, internet):
    internet.fault("api.telegram.org", "untrusted")
    assert not chat.channel.may_retry(chat.failure(TlsFailure))


async def cut_off(request):
    request.transport.abort()
    return web.Response()


async def bad_gateway(request):
    return web.Response(status=502)


@each
@pytest.mark.parametrize("reply", [cut_off, bad_gateway])
def test_a_lost_reply_never_brings_a_second_notice(chat, reply):
    chat.after_posting(reply)
    failure = chat.failure(Unreachable)
    assert failure.in_doubt
    assert chat.channel.may_retry(failure) == (chat.id == "discord")
    if chat.channel.may_retry(failure):
        chat.send()
    assert chat.heard == [(chat.owner, TEXT)]


@on("telegram")
def test_a_timeout_after_the_request_went_out_is_in_doubt(chat):
    chat.http = Http(chat.http.proxy_settings, timeout=1.5)
    chat.after_posting(lambda _: asyncio.Event().wait())
    assert not chat.channel.may_retry(chat.failure(Unreachable))
    assert len(chat.heard) == 1


@on("telegram")
def test_telegram_parses_nothing_and_explains_a_closed_chat(chat):
    chat.send("*a* <b>https://example.org</b>")
    expected = {"chat_id": 42, "text": "*a* <b>https://example.org</b>", "link_preview_options": {"is_disabled": True}}
    assert chat.posted == expected
    assert "tap Start" in chat.failure(owner="43").remedy
    chat.bot.blocked_by.add(42)
    assert "blocked" in chat.failure().message


@on("slack")
def test_slack_gets_no_markup_mention_or_preview(chat):
    chat.send("<!channel> & <@U0X> *a* 'b'")
    switches = dict.fromkeys(("mrkdwn", "unfurl_links", "unfurl_media"), "false") | {"parse": "none"}
    assert chat.posted == {"channel": "D0OWNER", "text": "&lt;!channel&gt; &amp; &lt;@U0X&gt; *a* 'b'"} | switches


@on("slack")
def test_slacks_refusals_name_their_remedy(chat):
    chat.bot.unknown.add("U0GONE")
    assert "SLACK_ALLOWED_USERS" in chat.failure(owner="U0GONE").remedy
    chat.bot.messages_tab = False
    assert "Messages Tab" in chat.failure().remedy
    chat.bot.scopes.remove("im:write")
    assert "im:write" in chat.failure().message


@on("discord")
def test_discord_gets_no_markup_mention_or_preview(chat):
    chat.send("# a\n> b\n1. **c** [d](https://example.org/a_b) <@1> @everyone `e --f` \\")
    assert chat.posted["content"].splitlines() == [
        r"\# a",
        r"\> b",
        r"1\. \*\*c\*\* \[d](https://example.org/a_b) \<\@1> \@everyone \`e --f\` \\",
    ]
    assert (chat.posted["allowed_mentions"], chat.posted["flags"]) == ({"parse": []}, 4)


@on("discord")
def test_discords_refusals_name_their_remedy(chat):
    chat.bot.blocked_by, chat.bot.outsiders, chat.bot.unknown = {1}, {2}, {3}
    for owner, remedy in (("1", "allow direct messages"), ("2", "Invite it"), ("3", "DISCORD_USER_ID")):
        assert remedy in chat.failure(owner=owner).remedy


@on("slack", "discord")
def test_an_escaped_notice_is_cut_in_the_middle_and_keeps_its_id_and_next_step(chat):
    limit = channels.get_manifest(chat.id).text_limit
    chat.send(f"Run 1a2b {'<' * (limit - 30)} Next: do this.")
    [(_, text)] = chat.heard
    assert re.fullmatch(r"Run 1a2b (&lt;|\\<)+…(&lt;|\\<)+ Next: do this\.", text)
    assert limit * 0.9 < len(text) <= limit


@on("wechat")
@pytest.mark.parametrize("spelling", ["id", "account"])
def test_wechat_uses_the_context_token_that_the_agent_kept(chat, spelling):
    chat.bot.needs_context = True
    assert "Write to the bot" in chat.failure().remedy
    kept = json.dumps({person: token for token, person in chat.bot.contexts.items()})
    other = json.dumps({chat.owner: "of-another-bot"})
    chat.send(files={"a/0.context-tokens.json": other, f"a/{getattr(chat.bot, spelling)}.context-tokens.json": kept})
    assert chat.heard == [(chat.owner, TEXT)]


@on("wechat")
def test_wechat_goes_without_a_context_token_that_is_stale_or_damaged(chat):
    contents = ["", "[]", "[" * 100_000, *(json.dumps({chat.owner: token}) for token in (7, "a\nb", "stale"))]
    for text in contents:
        chat.send(files={f"{chat.bot.account}.context-tokens.json": text})
        assert "context_token" not in chat.posted["msg"]
    assert len(chat.heard) == len(contents)


@on("wechat")
def test_a_lapsed_wechat_conversation_is_not_taken_for_a_dead_token(chat):
    chat.service.forced["sendmessage"] = wechat.STALE
    assert "Write to the bot" in chat.failure().remedy
