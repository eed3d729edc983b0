"""Feishu and Lark: the scan that makes an app, the open API, and the event socket, as the vendor's SDKs use them.

The frames follow pbbp2.proto of lark-oapi 1.6.8, and the scan follows the device flow of @openclaw/feishu.
"""

import asyncio
import json
import re
import time
from dataclasses import dataclass

from aiohttp import web

from tests.support.standins.service import File, Service, bearer, on_loop, parameters, random_text, wait_for

SITES = {"feishu": "feishu.cn", "lark": "larksuite.com"}
HEX = "0123456789abcdef"
OWNER, FRIEND, STRANGER = (f"ou_{digit * 32}" for digit in "123")
CONTROL, DATA, SERVICE = 0, 1, 33554678
CLIENT_CONFIG = {"ReconnectCount": -1, "ReconnectInterval": 2, "ReconnectNonce": 1, "PingInterval": 90}


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _encode(*fields):
    return b"".join(
        _varint(tag << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(tag << 3 | 2) + _varint(len(value)) + value
        for tag, value in fields
    )


def decode_frame(data):
    stream, fields = iter(data), {}

    def read_varint(byte):
        return byte if byte < 128 else byte & 127 | read_varint(next(stream)) << 7

    for key in stream:
        number = read_varint(next(stream))
        fields[key >> 3] = bytes(next(stream) for _ in range(number)) if key & 7 == 2 else number
    return fields


def _frame(method, headers, payload):
    pairs = ((5, _encode((1, key.encode()), (2, value.encode()))) for key, value in headers.items())
    return _encode((1, 1), (2, 1), (3, SERVICE), (4, method), *pairs, (8, json.dumps(payload).encode()))


def _ok(**fields):
    return web.json_response({"code": 0, "msg": "success", **fields})


def _error(code, message, status=400):
    return web.json_response({"code": code, "msg": message}, status=status)


def _list_texts(content):
    """The texts of a text message, a post or a card."""
    if isinstance(content, dict):
        for key, value in content.items():
            yield from [value] if key in ("text", "content") and isinstance(value, str) else _list_texts(value)
    elif isinstance(content, list):
        for value in content:
            yield from _list_texts(value)


@dataclass
class Sent:
    # A person's open id for a direct chat, or else the group's id.
    chat_id: str
    text: str


class App:
    def __init__(self, owner, domain):
        self.id, self.secret, self.open_id = (
            f"cli_{random_text(16, HEX)}",
            random_text(32),
            f"ou_{random_text(32, HEX)}",
        )
        self.owner, self.domain, self.name = owner, domain, "Ada's helper"
        self.has_bot, self.activate_status, self.may_read_itself = True, 2, True
        self.people = {owner, OWNER, FRIEND, STRANGER}
        self.tokens, self.tickets, self.uuids = set(), set(), set()
        # The ids of the events that no client has confirmed. Feishu would send them again.
        self.unacknowledged = set()
        self.sent, self.files, self.sockets, self.calls = [], [], [], []
        # By their ids or keys.
        self.chats, self.messages, self.resources, self.cards = {}, {}, {}, {}

    @property
    def variables(self):
        return {"FEISHU_APP_ID": self.id, "FEISHU_APP_SECRET": self.secret}

    def reissue(self):
        self.secret = random_text(32)
        return self.secret

    def say(self, user_id, text, group=None, *, mention=False):
        self._deliver(user_id, "text", {"text": f"@_user_1 {text}" if mention else text}, group, mention)

    def paste(self, user_id, *parts):
        """Send one line of rich text, which is what the app makes of copied text that has a link or a style."""
        self._deliver(user_id, "post", {"title": "", "content": [list(parts)]}, None, False)

    def send_file(self, user_id, name, data):
        self.resources[key := f"file_v3_{random_text(20)}"] = File(name, data)
        self._deliver(user_id, "file", {"file_key": key, "file_name": name}, None, False)

    def ask(self, user_id, text, expect, group=None, *, mention=False, timeout=60):
        before = len(self.sent)
        self.say(user_id, text, group, mention=mention)
        return wait_for(
            lambda: [s.text for s in self.sent[before:] if s.chat_id == (group or user_id) and expect in s.text],
            timeout,
            lambda: f"a reply to {text!r}; sent: {self.sent[before:]}, last calls: {self.calls[-8:]}",
        )[0]

    def _deliver(self, user_id, kind, content, group, mention):
        wait_for(lambda: self.sockets, 60, lambda: f"{self.id} to connect; last calls: {self.calls[-5:]}")
        chat, message_id, now = group or f"oc_{user_id[3:]}", f"om_{random_text(32, HEX)}", str(int(time.time() * 1000))
        self.chats[chat] = self.messages[message_id] = group or user_id
        message = {"message_id": message_id, "create_time": now, "chat_id": chat, "message_type": kind}
        message |= {"chat_type": "group" if group else "p2p", "content": json.dumps(content)}
        if mention:
            message["mentions"] = [{"key": "@_user_1", "id": {"open_id": self.open_id}, "name": self.name}]
        ids = {"open_id": user_id, "user_id": user_id[-8:], "union_id": f"on_{user_id[3:]}"}
        header = {"event_id": random_text(32, HEX), "event_type": "im.message.receive_v1", "create_time": now}
        event = {
            "schema": "2.0",
            "header": header | {"token": "", "app_id": self.id, "tenant_key": "t1"},
            "event": {"sender": {"sender_id": ids, "sender_type": "user", "tenant_key": "t1"}, "message": message},
        }
        headers = {"type": "event", "message_id": random_text(16), "sum": "1", "seq": "0", "trace_id": random_text(16)}
        self.unacknowledged.add(headers["message_id"])
        on_loop(self.sockets[-1].send_bytes, _frame(DATA, headers, event))


class Feishu(Service):
    """`app` is the one that a scan makes. `script` has the errors that polls get before the scan is confirmed."""

    hosts = tuple(f"{name}.{site}" for site in SITES.values() for name in ("accounts", "open", "msg-frontier"))

    def __init__(self):
        super().__init__()
        self.apps, self.script, self.links, self._codes = [], [], [], set()
        self.scans, self.interval, self.floods = 0, 0.05, 0
        self.app = self.new_app()

    def new_app(self, owner=OWNER, domain="feishu"):
        self.apps.append(App(owner, domain))
        return self.apps[-1]

    async def handle(self, request):
        name, _, site = request.url.host.partition(".")
        apps = [app for app in self.apps if SITES[app.domain] == site]
        if name == "msg-frontier":
            return await self._serve_socket(request, apps)
        try:
            given = await parameters(request)
            # lark-oapi sends its JSON with no content type.
            if "Content-Type" not in request.headers and (body := await request.read()):
                given |= json.loads(body)
        except ValueError:
            return _error(9499, "Bad Request")
        route = f"{request.method} {request.path}"
        if name == "accounts":
            is_form = request.content_type == "application/x-www-form-urlencoded"
            return self._register(given, site) if is_form and route == "POST /oauth/v1/app/registration" else _missing()
        if route == "POST /open-apis/auth/v3/tenant_access_token/internal":
            return _issue_token(given, apps)
        if route == "POST /callback/ws/endpoint":
            return _issue_ticket(given, apps, site)
        if not (app := next((app for app in apps if bearer(request) in app.tokens), None)):
            return _error(99991663 if bearer(request) else 99991661, "Invalid access token for authorization.")
        app.calls.append(route)
        if self.floods:
            self.floods -= 1
            body = {"code": 99991400, "msg": "request trigger frequency limit"}
            return web.json_response(body, status=400, headers={"x-ogw-ratelimit-reset": "7"})
        return _call(app, route.replace("/open-apis/", "", 1), given)

    def _register(self, form, site):
        action = form.get("action")
        if action == "init":
            return web.json_response({"nonce": random_text(16), "supported_auth_methods": ["client_secret"]})
        if action == "begin" and (form.get("archetype"), form.get("auth_method")) == ("PersonalAgent", "client_secret"):
            self._codes.add(code := random_text(40))
            self.links.append(f"https://open.{site}/page/launcher?user_code={random_text(4)}-{random_text(4)}")
            self._wants_user = form.get("request_user_info") == "open_id"
            link = {"verification_uri_complete": self.links[-1]}
            return web.json_response({"device_code": code, "interval": self.interval, "expire_in": 600} | link)
        if action != "poll" or form.get("device_code") not in self._codes:
            return web.json_response({"error": "invalid_grant"}, status=400)
        if self.script:
            if (error := self.script.pop(0)) in ("expired_token", "access_denied"):
                self._codes.remove(form["device_code"])
            return web.json_response({"error": error}, status=400)
        user = {"tenant_brand": self.app.domain}
        if SITES[self.app.domain] != site:
            return web.json_response({"error": "authorization_pending", "user_info": user}, status=400)
        self._codes.remove(form["device_code"])
        self.scans += 1
        user |= {"open_id": self.app.owner} if self._wants_user else {}
        return web.json_response({"client_id": self.app.id, "client_secret": self.app.secret, "user_info": user})

    async def _serve_socket(self, request, apps):
        if not (app := next((app for app in apps if request.query.get("ticket") in app.tickets), None)):
            return web.Response(status=403, headers={"handshake-status": "403", "handshake-msg": "forbidden"})
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        app.sockets.append(socket)
        try:
            async for message in socket:
                if (frame := decode_frame(message.data))[4] == CONTROL:
                    await socket.send_bytes(_frame(CONTROL, {"type": "pong"}, CLIENT_CONFIG))
                elif json.loads(frame[8])["code"] == 200:
                    app.unacknowledged -= {each for each in app.unacknowledged if each.encode() in message.data}
        except (ConnectionError, asyncio.CancelledError):
            pass
        finally:
            app.sockets.remove(socket)
        return socket


def _missing():
    return web.Response(status=404, text="404 page not found")


def _issue_token(given, apps):
    if not (app := next((app for app in apps if app.id == given.get("app_id")), None)):
        return _error(10003, "invalid param", 200)
    if given.get("app_secret") != app.secret:
        return _error(10014, "app secret invalid", 200)
    app.tokens.add(token := f"t-{random_text(40)}")
    return _ok(tenant_access_token=token, expire=7200)


def _issue_ticket(given, apps, site):
    if not (app := next((a for a in apps if (a.id, a.secret) == (given.get("AppID"), given.get("AppSecret"))), None)):
        return web.json_response({"code": 1000040345, "msg": "app_id or app_secret is invalid", "data": {"URL": ""}})
    app.tickets.add(ticket := random_text(32))
    url = (
        f"wss://msg-frontier.{site}/ws/v2?device_id={random_text(19, '123456789')}&service_id={SERVICE}&ticket={ticket}"
    )
    return _ok(data={"URL": url, "ClientConfig": CLIENT_CONFIG})


def _call(app, route, given):
    if route == "GET bot/v3/info":
        bot = {"activate_status": app.activate_status, "app_name": app.name, "open_id": app.open_id}
        return _ok(bot=bot) if app.has_bot else _error(11205, "app do not have bot", 200)
    if route == f"GET application/v6/applications/{app.id}":
        found = {"app_id": app.id, "creator_id": app.owner, "owner": {"type": 2, "owner_id": app.owner}}
        if "lang" not in given:
            return _error(99992402, "field validation failed")
        return _ok(data={"app": found}) if app.may_read_itself else _error(99991672, "Access denied.")
    if route == "POST im/v1/messages":
        kind, target = given.get("receive_id_type"), given.get("receive_id")
        if kind == "open_id" and target not in app.people:
            return _error(99992361, "open_id cross app")
        return _post_message(app, {"open_id": target, "chat_id": app.chats.get(target)}.get(kind), given)
    if found := re.fullmatch(r"POST im/v1/messages/(\w+)/reply", route):
        return _post_message(app, app.messages.get(found[1]), given)
    if found := re.fullmatch(r"(?:PUT|PATCH) im/v1/messages/(\w+)", route):
        return _post_message(app, app.messages.get(found[1]), {"msg_type": "text"} | given)
    if re.fullmatch(r"(POST|DELETE) im/v1/messages/\w+/reactions(/\w+)?", route):
        return _ok(data={"reaction_id": random_text(16)})
    if found := re.fullmatch(r"GET im/v1/messages/\w+/resources/(\w+)", route):
        if not (file := app.resources.get(found[1])):
            return _error(234003, "File not in msg.")
        return web.Response(body=file.data, headers={"Content-Disposition": f'attachment; filename="{file.name}"'})
    if route == "POST im/v1/files":
        if not all(given.get(name) for name in ("file", "file_type", "file_name")):
            return _error(234001, "Invalid request param.")
        # lark-oapi gives the file's part no file name.
        data = given["file"].data if isinstance(given["file"], File) else given["file"].encode()
        app.resources[key := f"file_v3_{random_text(20)}"] = File(given["file_name"], data)
        return _ok(data={"file_key": key})
    if (found := re.fullmatch(r"GET im/v1/chats/(\w+)", route)) and found[1] in app.chats:
        return _ok(data={"name": "A chat", "chat_mode": "group" if app.chats[found[1]] == found[1] else "p2p"})
    if route == "POST cardkit/v1/cards":
        app.cards[card := random_text(19, "123456789")] = None
        return _ok(data={"card_id": card})
    if (found := re.fullmatch(r"(?:PUT|PATCH) cardkit/v1/cards/(\d+)/(elements|settings).*", route)) and found[
        1
    ] in app.cards:
        if found[2] == "elements":
            app.sent.append(Sent(app.cards[found[1]], given.get("content") or given["element"]))
        return _ok(data={})
    return _error(99991672, "Access denied.") if route.startswith("GET contact/") else _missing()


def _post_message(app, chat, given):
    if not app.has_bot:
        return _error(230006, "Bot ability is not activated.")
    if not (chat and isinstance(given.get("content"), str) and given.get("msg_type")):
        return _error(230001, "Your request contains an invalid request parameter.")
    content = json.loads(given["content"])
    if given.get("uuid") not in app.uuids:
        app.uuids |= {given["uuid"]} if given.get("uuid") else set()
        if given["msg_type"] == "file":
            app.files.append(app.resources[content["file_key"]])
        if content.get("type") == "card":
            app.cards[content["data"]["card_id"]] = chat
        app.sent.append(Sent(chat, "\n".join(_list_texts(content))))
    app.messages[message_id := f"om_{random_text(32, HEX)}"] = chat
    return _ok(data={"message_id": message_id})
