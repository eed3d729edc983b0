"""The stand-ins refuse what the real services refuse; a test that passes against them depends on it."""

import asyncio
import http.client
import json
import ssl
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest
from aiohttp import web

from tests.support.standins.internet import Internet, Page
from tests.support.standins.model import Model
from tests.support.standins.model.script import Turn, reply_to
from tests.support.standins.service import Service, wait_for
from tests.support.standins.telegram import Telegram


@pytest.fixture
def internet(tmp_path):
    with Internet(tmp_path) as internet:
        yield internet


@pytest.fixture
def telegram(internet):
    return internet.mount(Telegram())


def route(internet):
    return {"proxy": internet.proxy_url, "ssl": ssl.create_default_context(cafile=internet.ca_file)}


def fetch(internet, url, patience=10, **options):
    async def run():
        method = "POST" if "json" in options or "data" in options else "GET"
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(patience)) as session,
            session.request(method, url, **route(internet) | options) as response,
        ):
            return response.status, await (response.json() if "/json" in response.content_type else response.read())

    return asyncio.run(run())


def call(internet, token, method, patience=10, **given):
    status, body = fetch(internet, f"https://api.telegram.org/bot{token}/{method}", patience, json=given)
    return body["result"] if status == 200 else (status, body["description"])


def test_only_mounted_hosts_answer(internet):
    page = internet.mount(Page("*.example.test", "hello"))
    assert fetch(internet, "https://a.example.test/x?y=1") == (200, b"hello")
    assert fetch(internet, "http://b.example.test/") == (200, b"hello")
    assert fetch(internet, "http://other.test/")[0] == 403
    with pytest.raises(aiohttp.ClientHttpProxyError, match="403"):
        fetch(internet, "https://other.test/")
    assert internet.asked == ["a.example.test:443", "other.test:443"]
    assert [(each.host, each.path) for each in page.requests] == [("a.example.test", "/x?y=1"), ("b.example.test", "/")]


def test_a_tunnel_to_another_port_carries_plain_http(internet):
    internet.mount(Page("example.test", "hello"))
    connection = http.client.HTTPConnection("127.0.0.1", internet.port, timeout=10)
    connection.set_tunnel("example.test", 11434)
    connection.request("GET", "/")
    assert connection.getresponse().read() == b"hello"
    connection.close()


def test_a_service_is_served_without_the_proxy(internet):
    page = Page("example.test", "hello")
    assert fetch(internet, internet.serve_plain(page), proxy=None) == (200, b"hello")
    port = internet.serve_tls(page, "127.0.0.1", 0)
    assert fetch(internet, f"https://127.0.0.1:{port}", proxy=None, server_hostname="example.test") == (200, b"hello")


def test_the_proxy_demands_its_password(tmp_path):
    with Internet(tmp_path, password="p@ss/word") as internet:
        internet.mount(Page("example.test", "hello"))
        assert fetch(internet, "https://example.test/") == (200, b"hello")
        with pytest.raises(aiohttp.ClientHttpProxyError, match="407"):
            fetch(internet, "https://example.test/", proxy=f"http://127.0.0.1:{internet.port}")


def test_faults_come_and_go(internet):
    internet.mount(Page("example.test", "hello"))
    raised = {"blocked": aiohttp.ClientHttpProxyError, "hang": TimeoutError, "untrusted": ssl.SSLCertVerificationError}
    for mode, error in raised.items():
        internet.fault("example.test", mode)
        with pytest.raises(error):
            fetch(internet, "https://example.test/", patience=0.3 if mode == "hang" else 10)
    for mode, status, text in (
        ("html", 200, b"<html>"),
        ("503", 503, b"Unav"),
        ("429", 429, b"Many"),
        (None, 200, b"hel"),
    ):
        internet.fault("example.test", mode)
        answer = fetch(internet, "https://example.test/")
        assert answer[0] == status and text in answer[1]


def test_a_websocket_works_until_a_fault_cuts_it(internet):
    class Echo(Service):
        hosts = ("example.test",)

        async def handle(self, request):
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            async for message in socket:
                await socket.send_str(message.data)
            return socket

    async def talk():
        async with aiohttp.ClientSession() as client, client.ws_connect("wss://example.test", **route(internet)) as ws:
            await ws.send_str("ping")
            assert await ws.receive_str() == "ping"
            internet.fault("example.test", "503")
            assert (await ws.receive(10)).type in (aiohttp.WSMsgType.CLOSED, aiohttp.WSMsgType.ERROR)

    internet.mount(Echo())
    asyncio.run(talk())


def test_telegram_takes_only_a_live_token(internet, telegram):
    bot = telegram.new_bot()
    old, new = bot.token, bot.reissue()
    assert call(internet, new, "getMe")["id"] == bot.id
    assert call(internet, new, "fly")[0] == 404
    assert call(internet, old, "getMe") == (401, "Unauthorized")
    assert call(internet, "junk", "getMe") == (401, "Unauthorized: invalid token specified")
    assert call(internet, "a:b", "getMe")[0] == 421
    assert telegram.refused_tokens == [old, "junk", "a:b"]


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"text": " "}, "text is empty"),
        ({"text": "x" * 4097}, "message is too long"),
        ({"text": "hi", "chat_id": 43}, "chat not found"),
        ({"text": "<b>hi", "parse_mode": "HTML"}, "Can't find end tag"),
        ({"text": "<p>hi</p>", "parse_mode": "HTML"}, "Unsupported start tag"),
        ({"text": "hi.", "parse_mode": "MarkdownV2"}, "is reserved"),
    ],
)
def test_telegram_refuses_a_bad_message(internet, telegram, given, reason):
    bot = telegram.new_bot()
    bot.say(42, "hello")
    status, description = call(internet, bot.token, "sendMessage", **{"chat_id": 42} | given)
    assert status == 400 and reason in description
    assert bot.sent == []


def test_a_flood_passes_and_edits_update_in_place(internet, telegram):
    bot = telegram.new_bot()
    bot.say(42, "hello")
    bot.flood(1, 7)
    assert call(internet, bot.token, "sendMessage", chat_id=42, text="a") == (429, "Too Many Requests: retry after 7")
    number = call(internet, bot.token, "sendMessage", chat_id="42", text="a")["message_id"]
    call(internet, bot.token, "editMessageText", chat_id=42, message_id=number, text="<b>&lt;</b>", parse_mode="HTML")
    assert [sent.text for sent in bot.sent] == ["<"]
    with pytest.raises(AssertionError, match="a reply to 'again'"):
        bot.ask(42, "again", timeout=0.05)


def test_the_newer_poller_wins_and_a_poller_that_leaves_is_gone(internet, telegram):
    bot = telegram.new_bot()
    with ThreadPoolExecutor() as pool:
        older = pool.submit(call, internet, bot.token, "getUpdates", timeout=30)
        bot.wait_polling(10)
        assert call(internet, bot.token, "getUpdates") == [] and bot.conflicts == 0
        with pytest.raises(TimeoutError):
            call(internet, bot.token, "getUpdates", patience=1, timeout=30)
        assert older.result()[0] == 409 and bot.conflicts == 1
    wait_for(lambda: not bot.polling, 5, "the poll to end")


def test_updates_follow_offsets_filters_and_webhooks(internet, telegram):
    first, second = telegram.new_bot(), telegram.new_bot()
    first.say(42, "/start abc")
    second.say(42, "hello")
    [update] = call(internet, first.token, "getUpdates")
    assert update["message"]["entities"] == [{"type": "bot_command", "offset": 0, "length": 6}]
    for bot in (first, second):
        assert call(internet, bot.token, "getUpdates", offset=update["update_id"] + 1, allowed_updates=["poll"]) == []
    first.say(42, "filtered out")
    assert call(internet, first.token, "getUpdates") == []
    first.webhook = "https://example.test/hook"
    assert call(internet, first.token, "getUpdates")[0] == 409


def test_files_travel_both_ways(internet, telegram):
    bot, content = telegram.new_bot(), bytes(range(256)) + b"\r\n"
    bot.send_file(42, "in.bin", content)
    path = call(internet, bot.token, "getFile", file_id=bot.pending[0]["message"]["document"]["file_id"])["file_path"]
    assert fetch(internet, f"https://api.telegram.org/file/bot{bot.token}/{path}") == (200, content)
    form = aiohttp.FormData({"chat_id": "42"})
    form.add_field("document", content, filename="out.bin")
    fetch(internet, f"https://api.telegram.org/bot{bot.token}/sendDocument", data=form)
    assert [(file.name, file.data) for file in bot.files] == [("out.bin", content)]


@pytest.mark.parametrize(
    ("url", "header", "refused"),
    [
        ("api.openai.com/v1/chat/completions", "Authorization", 401),
        ("api.openai.com/v1/responses", "Authorization", 401),
        ("api.anthropic.com/v1/messages", "x-api-key", 401),
        ("integrate.api.nvidia.com/v1/chat/completions", "Authorization", 403),
        ("openrouter.ai/api/v1/chat/completions", "Authorization", 401),
        ("generativelanguage.googleapis.com/v1beta/models/{}:generateContent", "x-goog-api-key", 400),
        ("generativelanguage.googleapis.com/v1beta/openai/chat/completions", "Authorization", 400),
        ("llm.example.test/v1/chat/completions", "Authorization", 401),
    ],
)
def test_each_provider_wants_its_key_and_a_known_model(internet, url, header, refused):
    model = internet.mount(Model(), "llm.example.test")

    def chat(key, name):
        headers = {header: f"Bearer {key}" if header == "Authorization" else key, "anthropic-version": "2023-06-01"}
        body = {"model": name, "max_tokens": 9, "input": "say: hi", "contents": [{"parts": [{"text": "say: hi"}]}]}
        body["messages"] = [{"role": "user", "content": "say: hi"}]
        return fetch(internet, "https://" + url.format(name), headers=headers, json=body)

    assert chat("wrong", "stand-in-1")[0] == refused
    assert chat(model.key, "unknown")[0] == 404
    assert "echo: hi" in json.dumps(chat(model.key, "stand-in-1")[1])
    assert (model.calls, model.keys_seen) == (1, ["wrong", model.key])


def test_the_script_follows_the_newest_directive():
    earlier = [Turn("system", "plum"), Turn("user", "say: pear"), Turn("assistant", "echo: pear")]
    quoted = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\nUser: say: pear\n<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"
    asked = [*earlier, Turn("user", "[Mon 10:00] run: id -u"), Turn("user", quoted)]
    assert reply_to(asked, ["read", "terminal"]).arguments == {"command": "id -u"}
    assert reply_to([*asked, Turn("call"), Turn("tool", "1000")], ["exec"]).text == "ran: 1000"
    assert reply_to([*earlier, Turn("user", "recall: pear")], []).text == "recalled pear: yes"
    twice = [
        *earlier,
        Turn("user", "recall: plum"),
        Turn("assistant", "recalled plum: no"),
        Turn("user", "recall: plum"),
    ]
    assert reply_to(twice, []).text == "recalled plum: no"
