"""WeChat's iLink API: the QR login, the CDNs, and the calls that OpenClaw's plugin and Hermes make."""

import asyncio
import base64
import itertools
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web
from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tests.support.standins.service import File, Service, bearer, on_loop, parameters, random_text, wait_for

LOGIN_HOST, OTHER_HOST = "ilinkai.weixin.qq.com", "idc-7.weixin.qq.com"
INTERNATIONAL_HOST = "ilinkai.wechat.com"
MAINLAND_CDN, INTERNATIONAL_CDN = "novac2c.cdn.weixin.qq.com", "novac2c.cdn.wechat.com"
OWNER, STRANGER = "o9cq80-Owner_1@im.wechat", "o9cq80-Stranger@im.wechat"
STALE = {"errcode": -14, "errmsg": "session timeout"}
BAD_ARGUMENT = {"ret": -2, "errmsg": "invalid argument"}
TOO_OFTEN = {"ret": -2, "errmsg": "rate limited"}
NO_CONVERSATION = {"ret": -4, "errmsg": "GetTypingTicket rpc failed"}
# The real server holds a poll for 35 seconds.
HOLD_SECONDS = 4
TEXT, FILE = 1, 4


@dataclass
class Sent:
    chat_id: str
    text: str


class Bot:
    def __init__(self, owner, host):
        self.id = f"{random_text(12, '0123456789abcdef')}@im.bot"
        self.account = self.id.replace("@", "-").replace(".", "-")
        self.owner, self.host = owner, host
        self.token = self._new_token()
        self.revoked = False
        self.sent = []
        self.cdn = INTERNATIONAL_CDN if host == INTERNATIONAL_HOST else MAINLAND_CDN
        self.stored = {}  # download parameter -> encrypted file
        self.upload_keys = {}  # upload parameter -> the key that the bot announced
        self.uploaded = []  # decrypted
        self.files = []  # those that a message delivered
        self.calls = []
        self.cursors = []  # what each poll brought along
        self.inbox = []
        self.delivered = 0
        self.contexts = {}  # context token -> user id
        self.floods = 0
        # Live bots differ: some deliver a message that has no context token, and some refuse it.
        self.needs_context = False
        self.polls = set()  # the futures of the waiting long polls
        self._message_ids = itertools.count(7_400_000_000_000_000_001)

    @property
    def polling(self):
        return bool(self.polls)

    @property
    def variables(self):
        """What enrols this bot with no scan."""
        return {
            "WECHAT_BOT_TOKEN": self.token,
            "WECHAT_ACCOUNT_ID": self.account,
            "WECHAT_BASE_URL": f"https://{self.host}",
            "WECHAT_USER_ID": self.owner,
        }

    def say(self, user_id, text):
        on_loop(self._receive, user_id, {"type": TEXT, "text_item": {"text": text}})

    def send_file(self, user_id, name, data):
        """WeChat gives a file no caption."""
        item = {"media": self.store(data), "file_name": name, "len": str(len(data))}
        on_loop(self._receive, user_id, {"type": FILE, "file_item": item})

    def store(self, data):
        """Put a person's file on the bot's CDN, and return the `media` of the message that would carry it."""
        key, name, padder = secrets.token_bytes(16), random_text(32), padding.PKCS7(128).padder()
        self.stored[name] = _cipher(key).encryptor().update(padder.update(data) + padder.finalize())
        return {
            "encrypt_query_param": name,
            "aes_key": base64.b64encode(key.hex().encode()).decode(),
            "full_url": f"https://{self.cdn}/c2c/download?encrypted_query_param={name}",
        }

    def ask(self, user_id, text, expect=None, timeout=90):
        """Say something, and return the first later message to that person that contains `expect`."""
        before = len(self.sent)
        self.say(user_id, text)
        return wait_for(
            lambda: [s.text for s in self.sent[before:] if s.chat_id == user_id and (expect or "") in s.text],
            timeout,
            lambda: f"a reply to {text!r}; sent: {self.sent[before:]}, last calls: {self.calls[-5:]}",
        )[0]

    def wait_polling(self, timeout=90):
        wait_for(lambda: self.polling, timeout, lambda: f"{self.id} to poll; last calls: {self.calls[-5:]}")

    def flood(self, times=1):
        """Answer the next calls that send a message with the rate limit, which names no wait."""
        self.floods = times

    def revoke(self):
        self.revoked = True
        on_loop(self._wake)

    def reissue(self):
        self.token, self.revoked = self._new_token(), False
        on_loop(self._wake)
        return self.token

    def _new_token(self):
        return f"{self.id}:{random_text(38, '0123456789abcdef')}"

    def _wake(self):
        for poll in self.polls:
            if not poll.done():
                poll.set_result(None)

    def _receive(self, user_id, item):
        context = random_text(32)
        self.contexts[context] = user_id
        self.inbox.append(
            {
                "seq": len(self.inbox) + 1,
                "message_id": next(self._message_ids),
                "from_user_id": user_id,
                "to_user_id": self.id,
                "create_time_ms": int(time.time() * 1000),
                "message_type": 1,
                "message_state": 2,
                "item_list": [item],
                "context_token": context,
            }
        )
        self._wake()


@dataclass
class Code:
    handle: str = field(default_factory=lambda: random_text(32, "0123456789abcdef"))
    host: str = LOGIN_HOST
    over: bool = False

    @property
    def link(self):
        return f"https://liteapp.weixin.qq.com/q/7GiQu1?qrcode={self.handle}&bot_type=3"


class WeChat(Service):
    """`bot` is the one that a scan pairs. With no `script`, the first code is confirmed at once."""

    hosts = (LOGIN_HOST, OTHER_HOST, INTERNATIONAL_HOST, MAINLAND_CDN, INTERNATIONAL_CDN)

    def __init__(self):
        super().__init__()
        self.bots = []
        self.bot = self.new_bot()
        self.codes = []
        self.number = "4821"  # what the phone shows at `need_verifycode`
        self.tries = 3  # wrong numbers until a code is blocked
        self.forced = {}  # call -> the reply that it gets, whoever asks
        self._steps = ["confirmed"]
        self._wrong = 0

    @property
    def qr_requests(self):
        return len(self.codes)

    def new_bot(self, owner=OWNER, host=LOGIN_HOST):
        self.bots.append(Bot(owner, host))
        return self.bots[-1]

    def script(self, *steps):
        """One step for each poll, and the last repeats: a status, a dict of the reply's fields, or an HTTP status."""
        self._steps = list(steps)

    async def handle(self, request):
        if request.url.host in (MAINLAND_CDN, INTERNATIONAL_CDN):
            return await self._serve_cdn(request)
        call = request.path.removeprefix("/ilink/bot/")
        if request.headers.get("iLink-App-Id") != "bot" or "iLink-App-ClientVersion" not in request.headers:
            return web.Response(status=400)
        arguments = await parameters(request)
        if call in self.forced:
            answer = self.forced[call]
        elif call == "get_bot_qrcode":
            answer = self._new_code(arguments)
        elif call == "get_qrcode_status":
            answer = self._status(request.url.host, arguments)
        else:
            answer = await self._as_bot(request, call, arguments)
        return web.Response(status=answer) if isinstance(answer, int) else web.json_response(answer)

    async def _serve_cdn(self, request):
        """Each CDN knows only the files of its own accounts."""
        name = request.query.get("encrypted_query_param")
        for bot in (each for each in self.bots if each.cdn == request.url.host):
            if (request.method, request.path) == ("GET", "/c2c/download") and name in bot.stored:
                return web.Response(body=bot.stored[name])
            if (request.method, request.path) == ("POST", "/c2c/upload") and name in bot.upload_keys:
                bot.stored[parameter := random_text(32)] = await request.read()
                bot.uploaded.append(_decrypt(bot.stored[parameter], bot.upload_keys.pop(name)))
                return web.Response(headers={"x-encrypted-param": parameter})
        return web.Response(status=404)

    def _new_code(self, arguments):
        if arguments.get("bot_type") != "3":
            return BAD_ARGUMENT
        self.codes.append(Code())
        self._wrong = 0
        return {"ret": 0, "qrcode": self.codes[-1].handle, "qrcode_img_content": self.codes[-1].link}

    def _status(self, host, arguments):
        code = next((each for each in self.codes if each.handle == arguments.get("qrcode")), None)
        if code is None or code.host != host:
            return 404
        if code.over:
            return {"status": "expired"}
        if self._steps[0] == "need_verifycode" and arguments.get("verify_code") != self.number:
            self._wrong += "verify_code" in arguments
            code.over = self._wrong >= self.tries
            return {"status": "verify_code_blocked" if code.over else "need_verifycode"}
        step = self._steps.pop(0) if len(self._steps) > 1 else self._steps[0]
        if isinstance(step, int):
            return step
        answer = step if isinstance(step, dict) else {"status": "scaned" if step == "need_verifycode" else step}
        code.over = answer["status"] in ("confirmed", "binded_redirect", "expired", "verify_code_blocked")
        if answer["status"] == "scaned_but_redirect":
            answer = {"redirect_host": OTHER_HOST} | answer
            code.host = answer["redirect_host"] or code.host
        if answer["status"] == "confirmed":
            bot = self.bot
            issued = {"bot_token": bot.token, "ilink_bot_id": bot.id, "ilink_user_id": bot.owner}
            answer = issued | {"baseurl": f"https://{bot.host}"} | answer
        return answer

    async def _as_bot(self, request, call, arguments):
        def holder():
            return next((bot for bot in self.bots if bot.token == bearer(request) and not bot.revoked), None)

        bot = holder()
        if not bot or bot.host != request.url.host or request.headers.get("AuthorizationType") != "ilink_bot_token":
            return STALE
        bot.calls.append(call)
        if call == "getupdates":
            answer = await _updates(bot, arguments.get("get_updates_buf", ""))
            return answer if holder() else STALE
        if call == "sendmessage":
            return _send(bot, arguments.get("msg", {}))
        if call == "getconfig":
            return _get_config(bot, arguments.get("ilink_user_id"))
        if call == "getuploadurl":
            name = random_text(32)
            bot.upload_keys[name] = bytes.fromhex(arguments["aeskey"])
            return {"upload_full_url": f"https://{bot.cdn}/c2c/upload?encrypted_query_param={name}"}
        return {"ret": 0} if call in ("sendtyping", "msg/notifystart", "msg/notifystop") else 404


def _cipher(key):
    return Cipher(algorithms.AES(key), modes.ECB())


def _decrypt(data, key):
    padded = _cipher(key).decryptor().update(data)
    return padded[: -padded[-1]]


def _get_config(bot, person):
    if not person:
        return {"ret": -2, "errmsg": "ilink_user_id required"}
    return {"ret": 0, "typing_ticket": random_text(24)} if person in bot.contexts.values() else NO_CONVERSATION


async def _updates(bot, cursor):
    bot.cursors.append(cursor)
    account, _, position = cursor.partition("/")
    if cursor and account != bot.account:
        return BAD_ARGUMENT
    bot.delivered = start = int(position) if cursor else bot.delivered
    if cursor and not bot.inbox[start:]:
        poll = asyncio.get_running_loop().create_future()
        bot.polls.add(poll)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(poll, HOLD_SECONDS)
        finally:
            bot.polls.discard(poll)
    return {"msgs": bot.inbox[start:], "get_updates_buf": f"{bot.account}/{len(bot.inbox)}"}


def _send(bot, message):
    person, context = message.get("to_user_id"), message.get("context_token")
    known = bot.contexts.get(context) == person if context else person in bot.contexts.values()
    if bot.floods:
        bot.floods -= 1
        return TOO_OFTEN
    if bot.needs_context and not context:
        return {"ret": -2, "errmsg": "prepare failed"}
    text = "".join(item["text_item"]["text"] for item in message.get("item_list", []) if item.get("type") == TEXT)
    if not known or not message.get("client_id") or message.get("message_type") != 2 or len(text) > 4000:
        return BAD_ARGUMENT
    for file in (item["file_item"] for item in message.get("item_list", []) if item.get("type") == FILE):
        if not (stored := bot.stored.get(file["media"]["encrypt_query_param"])):
            return BAD_ARGUMENT
        key = bytes.fromhex(base64.b64decode(file["media"]["aes_key"]).decode())
        bot.files.append(File(file["file_name"], _decrypt(stored, key)))
    if text:
        bot.sent.append(Sent(person, text))
    return {}
