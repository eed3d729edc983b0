"""Echoes each Telegram message. A call that fails is made again, and every fifth has a new connection."""

import http.client
import itertools
import json
import ssl
import sys
import time
from pathlib import Path

TLS = ssl.create_default_context(cafile="/etc/portside/ca.pem")
calls = itertools.count()
connection = http.client.HTTPSConnection("127.0.0.1", 3128, context=TLS, timeout=40)
connection.set_tunnel("api.telegram.org", 443)


def call(method, **parameters):
    while True:
        token = json.loads(Path("/etc/portside/tiny.json").read_text())["channels"]["telegram"]["botToken"]
        if next(calls) % 5 == 0:
            connection.close()
        try:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", f"/bot{token}/{method}", json.dumps(parameters).encode(), headers)
            reply = connection.getresponse()
            body = reply.read()
            if reply.status == 200:
                return json.loads(body)["result"]
            print(f"refused with {reply.status}", flush=True)
        except (OSError, http.client.HTTPException):
            print("cut off", flush=True)
            connection.close()
        time.sleep(0.1)


def main():
    call("getMe")
    Path("/tmp/health.json").write_text('{"telegram": true}')
    offset = 0
    while True:
        for update in call("getUpdates", offset=offset, timeout=25, limit=5):
            call("sendMessage", chat_id=update["message"]["chat"]["id"], text=update["message"]["text"])
            offset = update["update_id"] + 1


if sys.argv[1:] != ["validate"]:
    main()
