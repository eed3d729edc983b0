"""DingTalk, as its dingtalk-stream SDK and its open platform's pages describe it: one organization with one app bot.

The registration follows Hermes's client, since DingTalk publishes no page about it. The error codes of the
registration and of the socket are this stand-in's own.
"""

import asyncio
import json
import time
import uuid
from base64 import b64encode

from aiohttp import WSMsgType, web

from tests.support.standins.service import File, Service, on_loop, parameters, random_text
from tests.support.standins.socket_bot import SocketBot

OWNER, FRIEND, STRANGER = "manager4242", "0143582764", "0966666666"
GROUP = "cidGr0up+Of/Friends0000A=="
TOPIC = "/v1.0/im/bot/messages/get"
API, OLD_API, SOCKETS = "api.dingtalk.com", "oapi.dingtalk.com", "wss-open-connection.dingtalk.com"
FILES = "wukong-file-im-zjk.oss-cn-zhangjiakou.aliyuncs.com"
CORP = "ding9f50b15bccd16741"
# The parameters that each template needs.
TEMPLATES = {
    "sampleText": {"content"},
    "sampleMarkdown": {"title", "text"},
    "sampleImageMsg": {"photoURL"},
    "sampleFile": {"mediaId", "fileName", "fileType"},
}


def sender_id(user_id):
    return f"$:LWCP_v1:${b64encode(user_id.encode()).decode()}"


def refuse(status, code, message=""):
    return web.json_response({"code": code, "requestid": str(uuid.uuid4()), "message": message or code}, status=status)


def old_answer(code=0, message="ok", **fields):
    """The older API answers 200, whatever happened."""
    return web.json_response({"errcode": code, "errmsg": message, **fields})


class Bot(SocketBot):
    def __init__(self):
        super().__init__()
        self.client_id, self.secret = f"ding{random_text(16).lower()}", f"{random_text(31)}-_{random_text(31)}"
        self.tokens, self.tickets, self.sessions, self.downloads, self.media = set(), {}, {}, {}, {}
        self.unacknowledged, self.groups = set(), set()
        self.may_send = True

    def reissue(self):
        self.secret = random_text(64)
        self.tokens.clear()
        self.drop()
        return self.secret

    def say(self, user_id, text, group=None, **fields):
        """In a group this is a mention, the only message that a bot gets there. The mention leaves a space behind."""
        self.deliver(user_id, group, msgtype="text", text={"content": f" {text}" if group else text}, **fields)

    def send_file(self, user_id, name, data, kind="file"):
        self.downloads[code := random_text(40)] = data
        extra = {"fileName": name, "fileId": "1", "spaceId": "2"} if kind == "file" else {"pictureDownloadCode": "x"}
        self.deliver(user_id, None, msgtype=kind, content={"downloadCode": code, **extra})

    def deliver(self, user_id, group, **fields):
        now, session = int(time.time() * 1000), uuid.uuid4().hex
        self.sessions[session] = group or user_id
        self.groups |= {group} - {None}
        message = {
            "conversationId": group or f"cid{b64encode(f'chat with {user_id}'.encode()).decode()}",
            "conversationType": "2" if group else "1",
            "chatbotCorpId": CORP,
            "chatbotUserId": sender_id("bot"),
            "msgId": f"msg{random_text(22)}==",
            "senderNick": "Somebody",
            "isAdmin": False,
            "senderStaffId": user_id,
            "senderCorpId": CORP,
            "senderId": sender_id(fields.get("senderCorpId", "") + user_id),
            "sessionWebhook": f"https://{OLD_API}/robot/sendBySession?session={session}",
            "sessionWebhookExpiredTime": now + 5_400_000,
            "createAt": now,
            "robotCode": self.client_id,
        }
        if group:
            message |= {
                "conversationTitle": "Friends",
                "isInAtList": True,
                "atUsers": [{"dingtalkId": sender_id("bot")}],
            }
        self.push("CALLBACK", TOPIC, message | fields)

    def push(self, kind, topic, data):
        """Give a frame to one of the sockets. With none open, it is lost."""
        headers = {"contentType": "application/json", "messageId": uuid.uuid4().hex, "time": "1", "topic": topic}
        frame = {"specVersion": "1.0", "type": kind, "headers": headers, "data": json.dumps(data, ensure_ascii=False)}

        def send():
            if sockets := [socket for socket in self.sockets if not socket.closed]:
                self.unacknowledged.add(headers["messageId"])
                self.soon(sockets[-1].send_json(frame))

        on_loop(send)


class DingTalk(Service):
    hosts = (API, OLD_API, SOCKETS, FILES)

    def __init__(self):
        super().__init__()
        self.bot = Bot()
        # What the next polls answer. The last one repeats.
        self.statuses = ["SUCCESS"]
        self.handshake_seconds = 0
        self.links, self._nonces, self._device_codes = [], set(), set()

    @property
    def answers(self):
        return {
            "DINGTALK_CLIENT_ID": self.bot.client_id,
            "DINGTALK_CLIENT_SECRET": self.bot.secret,
            "DINGTALK_ALLOWED_USERS": OWNER,
        }

    async def handle(self, request):
        host, path = request.url.host, request.path
        self.bot.calls.append(path)
        if (host, path) == (SOCKETS, "/connect"):
            return await self._stream(request)
        if host == FILES:
            data = self.bot.downloads.get(request.query.get("Signature"))
            return web.Response(status=403) if data is None else web.Response(body=data)
        if request.method != "POST" or (request.content_type != "application/json" and path != "/media/upload"):
            return refuse(404, "InvalidAction.NotFound")
        fields = await parameters(request)
        return self._call(path, fields, request.headers) if host == API else self._call_old(path, fields)

    def _call(self, path, fields, headers):
        bot = self.bot
        if path == "/v1.0/oauth2/accessToken":
            if (fields.get("appKey"), fields.get("appSecret")) != (bot.client_id, bot.secret):
                return refuse(400, "invalidClientIdOrSecret", "无效的clientId或者clientSecret")
            bot.tokens.add(token := uuid.uuid4().hex)
            return web.json_response({"accessToken": token, "expireIn": 7200})
        if path == "/v1.0/gateway/connections/open":
            if (fields.get("clientId"), fields.get("clientSecret")) != (bot.client_id, bot.secret):
                return refuse(401, "authFailed", "鉴权失败")
            bot.tickets[ticket := str(uuid.uuid4())] = fields.get("subscriptions", [])
            return web.json_response({"endpoint": f"wss://{SOCKETS}:443/connect", "ticket": ticket})
        if headers.get("x-acs-dingtalk-access-token") not in bot.tokens:
            return refuse(400, "InvalidAuthentication", "不合法的access_token")
        if fields.get("robotCode") != bot.client_id:
            return refuse(400, "invalidParameter.robotCode.notExsit")
        if not bot.may_send:
            return refuse(403, "Forbidden.AccessDenied.AccessTokenPermissionDenied")
        if path == "/v1.0/robot/messageFiles/download" and (code := fields.get("downloadCode")) in bot.downloads:
            return web.json_response({"downloadUrl": f"http://{FILES}/ddmedia%2Fa.file?Signature={code}"})
        if path == "/v1.0/robot/oToMessages/batchSend":
            people = fields["userIds"]
            invalid = [each for each in people if each in bot.unknown or each.startswith(("$", "cid"))]
            limited = people if bot.floods and bot.floods.pop() else []
            reached = [each for each in people if each not in invalid + limited]
            return self._send(fields, reached, invalidStaffIdList=invalid, flowControlledStaffIdList=limited)
        if path == "/v1.0/robot/groupMessages/send" and fields.get("openConversationId") in bot.groups:
            return self._send(fields, [fields["openConversationId"]])
        return refuse(400, "invalidParameter")

    def _send(self, fields, chats, **lists):
        if len(fields["msgParam"].encode()) > 15000:
            return refuse(400, "invalidParameter.msgParam.tooLong")
        content = json.loads(fields["msgParam"])
        media_id = content.get("mediaId") or content.get("photoURL")
        if TEMPLATES.get(fields["msgKey"]) != set(content) or (media_id and media_id not in self.bot.media):
            return refuse(400, "invalidParameter.msgParam.invalid")
        for chat in chats:
            text = content.get("content") or content.get("text", "")
            self.bot.record(chat, random_text(8), text, self.bot.media.get(media_id))
        return web.json_response({"processQueryKey": random_text(43), **lists})

    def _call_old(self, path, fields):
        bot = self.bot
        if path.startswith("/app/registration/"):
            return self._register(path.rpartition("/")[2], fields)
        if path == "/robot/sendBySession" and (chat := bot.sessions.get(fields.get("session"))):
            content = fields[fields["msgtype"]]
            bot.record(chat, random_text(8), content.get("content") or content["text"])
            return old_answer()
        if path == "/media/upload" and fields.get("access_token") in bot.tokens:
            if not isinstance(fields.get("media"), File) or fields.get("type") not in (
                "image",
                "voice",
                "video",
                "file",
            ):
                return old_answer(40004, "不合法的媒体文件类型")
            bot.media[media_id := f"@{random_text(28)}"] = fields["media"]
            return old_answer(media_id=media_id, type=fields["type"], created_at=1)
        return old_answer(40014, "不合法的access_token")

    def _register(self, step, fields):
        if step == "init" and fields.get("source"):
            self._nonces.add(nonce := random_text(20))
            return old_answer(nonce=nonce)
        if step == "begin" and fields.get("nonce") in self._nonces:
            self._nonces.remove(fields["nonce"])
            self._device_codes.add(code := random_text(32))
            user_code = "-".join(random_text(4).upper() for _ in range(3))
            page = "https://open-dev.dingtalk.com/openapp/registration/openClaw"
            self.links.append(link := f"{page}?user_code={user_code}&source=openClaw")
            return old_answer(device_code=code, verification_uri_complete=link, expires_in=7200, interval=1)
        if step == "poll" and fields.get("device_code") in self._device_codes:
            status = self.statuses.pop(0) if len(self.statuses) > 1 else self.statuses[0]
            if status != "WAITING":
                self._device_codes.remove(fields["device_code"])
            given = {"client_id": self.bot.client_id, "client_secret": self.bot.secret}
            return old_answer(status=status, **{"SUCCESS": given, "FAIL": {"fail_reason": "denied"}}.get(status, {}))
        return old_answer(40035, "不合法的参数")

    async def _stream(self, request):
        # A ticket opens one socket.
        if (subscriptions := self.bot.tickets.pop(request.query.get("ticket"), None)) is None:
            return web.Response(status=401)
        await asyncio.sleep(self.handshake_seconds)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        if {"type": "CALLBACK", "topic": TOPIC} in subscriptions:
            self.bot.sockets.append(socket)
        try:
            async for frame in socket:
                if frame.type == WSMsgType.TEXT and (answer := json.loads(frame.data))["code"] == 200:
                    self.bot.unacknowledged.discard(answer["headers"]["messageId"])
        finally:
            self.bot.sockets = [each for each in self.bot.sockets if each is not socket]
        return socket
