"""The tiny agent's socket clients. Each yields None once connected, then (sender, text, reply function)."""

import http.client
import json
import os
import urllib.parse


def open_socket(url, context):
    """Return a function that sends a JSON frame, and an iterator of the frames that come. A binary one is bytes."""
    proxy, target = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"]), urllib.parse.urlsplit(url)
    connection = http.client.HTTPSConnection(proxy.hostname, proxy.port, context=context)
    connection.set_tunnel(target.hostname)
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    connection.request("GET", f"{target.path}?{target.query}", headers=upgrade | {"Sec-WebSocket-Key": "A" * 22 + "=="})
    reply = connection.getresponse()
    if reply.status != 101:
        raise ConnectionRefusedError

    def send(frame):
        # The mask is all zeros, and the padding lets every length take two bytes.
        data = json.dumps(frame).ljust(126).encode()
        connection.sock.sendall(b"\x81\xfe" + len(data).to_bytes(2) + bytes(4) + data)

    def read():
        while (head := reply.fp.read(2))[:1] in (b"\x81", b"\x82"):
            data = reply.fp.read(head[1] if head[1] < 126 else int.from_bytes(reply.fp.read(2)))
            yield json.loads(data) if head[0] == 0x81 else data

    return send, read()


def wecom(values, context, post):
    send, frames = open_socket("wss://openws.work.weixin.qq.com/", context)
    login = {"bot_id": values["botId"], "secret": values["secret"]}
    send({"cmd": "aibot_subscribe", "headers": {"req_id": "login"}, "body": login})
    if next(frames, {})["errcode"]:
        return
    yield None
    for frame in frames:
        if frame.get("cmd") == "aibot_msg_callback":

            def reply(text, headers=frame["headers"]):
                body = {"msgtype": "markdown", "markdown": {"content": text}}
                send({"cmd": "aibot_respond_msg", "headers": headers, "body": body})

            yield frame["body"]["from"]["userid"], frame["body"]["text"]["content"], reply


def dingtalk(values, context, post):
    login = {key: values[key] for key in ("clientId", "clientSecret")}
    topics = [{"type": "CALLBACK", "topic": "/v1.0/im/bot/messages/get"}]
    given = post("https://api.dingtalk.com/v1.0/gateway/connections/open", login | {"subscriptions": topics})
    send, frames = open_socket(f"{given['endpoint']}?ticket={given['ticket']}", context)
    yield None
    for frame in frames:
        send({"code": 200, "headers": frame["headers"]})
        message = json.loads(frame["data"])

        def reply(text, url=message["sessionWebhook"]):
            post(url, {"msgtype": "text", "text": {"content": text}})

        yield message["senderStaffId"], message["text"]["content"], reply


def feishu(values, context, post):
    origin, app, secret = "https://open.feishu.cn", values["appId"], values["appSecret"]
    issued = post(f"{origin}/open-apis/auth/v3/tenant_access_token/internal", {"app_id": app, "app_secret": secret})
    headers = {"Authorization": f"Bearer {issued['tenant_access_token']}"}
    given = post(f"{origin}/callback/ws/endpoint", {"AppID": app, "AppSecret": secret})
    _, frames = open_socket(given["data"]["URL"], context)
    yield None
    for frame in frames:
        # The JSON is the frame's last field.
        event = json.loads(frame[frame.index(b'{"schema"') :])["event"]

        def reply(text, path=f"im/v1/messages/{event['message']['message_id']}/reply"):
            post(f"{origin}/open-apis/{path}", {"msg_type": "text", "content": json.dumps({"text": text})}, **headers)

        yield event["sender"]["sender_id"]["open_id"], json.loads(event["message"]["content"])["text"], reply


def qq(values, context, post):
    login = {key: values[key] for key in ("appId", "clientSecret")}
    token = f"QQBot {post('https://bots.qq.com/app/getAppAccessToken', login)['access_token']}"
    send, frames = open_socket("wss://api.sgroup.qq.com/websocket", context)
    send({"op": 2, "d": {"token": token, "intents": 1 << 25}})
    for frame in frames:
        if frame.get("t") == "READY":
            yield None
        elif frame.get("t") == "C2C_MESSAGE_CREATE":
            sender = frame["d"]["author"]["user_openid"]

            def reply(text, url=f"https://api.sgroup.qq.com/v2/users/{sender}/messages"):
                post(url, {"msg_type": 0, "content": text}, Authorization=token)

            yield sender, frame["d"]["content"], reply
