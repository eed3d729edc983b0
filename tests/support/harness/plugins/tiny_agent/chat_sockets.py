"""The tiny agent's WeCom and DingTalk clients. Each yields None once connected, then (sender, text, reply function)."""

import http.client
import json
import os
import urllib.parse


def open_socket(url, context):
    """Return a function that sends a JSON frame, and an iterator of the frames that come."""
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
        while (head := reply.fp.read(2))[:1] == b"\x81":
            yield json.loads(reply.fp.read(head[1] if head[1] < 126 else int.from_bytes(reply.fp.read(2))))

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
