"""Listens on Telegram and the channels of chat_sockets.py, keeps a conversation, and answers:

recall: WORD   whether WORD was said before
model: TEXT    the model's answer to `say: TEXT`
anything else  `tiny VERSION: TEXT`
"""

import json
import os
import signal
import ssl
import sys
import threading
import time
import urllib.request
from pathlib import Path

VERSION = Path("/opt/release/version").read_text()
OWN = Path.home() / ".tiny"
HISTORY = OWN / "state" / "history"
# One for all calls, since loading the CAs is most of what a call costs.
CONTEXT = ssl.create_default_context(cafile="/etc/portside/ca.pem")
OPENER = urllib.request.build_opener(urllib.request.HTTPSHandler(context=CONTEXT))
connected = set()


def config():
    return json.loads(Path("/etc/portside/tiny.json").read_text())


def post(url, document, **headers):
    request = urllib.request.Request(
        url, json.dumps(document).encode(), {"Content-Type": "application/json", **headers}
    )
    with OPENER.open(request, timeout=40) as reply:
        return json.load(reply)


def overwrite(path, text):
    """With text that is no shorter. The file keeps its blocks, so this works on a full disk."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "w") as file:
        file.write(text)


def answer(text, history=HISTORY):
    earlier = history.read_text()
    overwrite(history, f"{earlier}{text}\n")
    verb, _, rest = text.partition(": ")
    if verb == "recall":
        said = any(rest in line for line in earlier.splitlines() if not line.startswith("recall"))
        return f"recalled {rest}: {'yes' if said else 'no'}"
    if verb == "model":
        model = config()["model"]
        question = {"model": model["model"], "messages": [{"role": "user", "content": f"say: {rest}"}]}
        reply = post(f"{model['url']}/chat/completions", question, Authorization=f"Bearer {model['placeholder']}")
        return reply["choices"][0]["message"]["content"]
    return f"tiny {VERSION}: {text}"


def poll(account, token):
    def call(method, **parameters):
        return post(f"https://api.telegram.org/bot{token}/{method}", parameters)["result"]

    cursor = OWN / account / "offset"
    cursor.parent.mkdir(exist_ok=True)
    offset = int(cursor.read_text() or 0) if cursor.exists() else 0
    for update in call("getUpdates", offset=offset, timeout=25 if token in connected else 0):
        overwrite(cursor, f"{update['update_id'] + 1:<10}")
        message = update["message"]
        if str(message["from"]["id"]) in config()["channels"][account]["allowedIds"].split(","):
            call("sendMessage", chat_id=message["chat"]["id"], text=answer(message["text"]))
    connected.add(token)


def listen(account):
    # Like a real agent that gives up, it then goes on calling the channel connected.
    while not Path("/tmp/give-up").exists():
        token = config()["channels"].get(account, {}).get("botToken")
        try:
            poll(account, token) if token else time.sleep(0.05)
        except (OSError, KeyError):
            connected.discard(token)
            time.sleep(0.1)


def listen_on_socket(account):
    import chat_sockets

    while True:
        try:
            for message in getattr(chat_sockets, account)(config()["channels"][account], CONTEXT, post):
                connected.add(account)
                if message and message[0] in config()["channels"][account]["allowedUsers"].split(","):
                    message[2](answer(message[1]))
        except (OSError, KeyError):
            pass
        connected.discard(account)
        time.sleep(1)


def state_of(channel, values):
    if "account" not in values:
        return values.get("botToken", channel) in connected
    if not (OWN / channel / "keys").exists() or (OWN / channel / "revoked").exists():
        return "unpaired"
    return bool(values["account"])


def flush(*_):
    print("flushed", flush=True)
    os._exit(0)


def main():
    if "invalid" in config()["overrides"]:
        sys.exit("invalid: no such setting")
    if sys.argv[1:] == ["validate"]:
        return
    if (OWN / "jammed").exists() or (OWN / f"jammed-{VERSION}").exists():
        sys.exit("~/.tiny/jammed keeps it from starting")
    signal.signal(signal.SIGTERM, flush)
    HISTORY.parent.mkdir(parents=True, exist_ok=True)
    HISTORY.touch()
    if VERSION.endswith("-broken"):
        HISTORY.write_text("")
        sys.exit("this version does not start")
    print(f"tiny {VERSION} booted", flush=True)
    Path("/tmp/pid").write_text(str(os.getpid()))
    polled = set()
    while True:
        accounts = {key for key in config()["channels"] if key.partition(":")[0] == "telegram"}
        accounts |= config()["channels"].keys() & {"wecom", "dingtalk", "feishu", "qq"}
        for account in () if VERSION.endswith("-deaf") else accounts - polled:
            target = listen if account.startswith("telegram") else listen_on_socket
            threading.Thread(target=target, args=[account], daemon=True).start()
        polled |= accounts
        health = {key: state_of(key, values) for key, values in config()["channels"].items()}
        Path("/tmp/health.new").write_text(json.dumps(health))
        Path("/tmp/health.new").replace("/tmp/health.json")
        time.sleep(0.1)


if __name__ == "__main__":
    main()
