"""A call to Telegram: it gets one verdict however it is split, and what passes names only an admitted chat."""

import json
import re
from email import message_from_bytes
from urllib.parse import parse_qsl, unquote

from tests.fuzz import calls

POLICY = calls.build_chat_policy()
_PART = b'--b\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n'
_FORM = _PART % (b"chat_id", b"", b"42") + _PART % (b"photo", b"; filename=a.png", b"\x89PNG") + b"--b--\r\n"
SEEDS = [
    b'\x03/bot1:PH/sendMessage\napplication/json\n{"chat_id":42,"text":"a","link_preview_options":{"url":"b"}}',
    b"\x01/bot1%3APH/sendPhoto?chat_id=42\napplication/x-www-form-urlencoded\nphoto=abc&chat%5Fid=42",
    b"\x05/bot1:PH/sendPhoto\nmultipart/form-data; boundary=b\n" + _FORM,
    b'\x09/bot1:PH/sendMediaGroup\napplication/json\n{"chat_id":"43","media":"[{\\"media\\":\\"https://a.test\\"}]"}',
    b"\x00/bot1:PH//setWebhoo%6b/?url=a\n\n",
    b"\x00/bot1:PH/sendMessage?chat_id=42&text=a\n\n",
]


def feed(data):
    step, (target, kind, body) = 1 + int.from_bytes(data[:1]), [*data[1:].split(b"\n", 2), b"", b""][:3]
    if b"secret" in data.lower() or not re.fullmatch(rb"/[!-~]*\n[ -~]*", target + b"\n" + kind):
        return
    target, headers = target.decode(), {"Content-Type": kind.decode()}
    whole, parts = (calls.post(POLICY, target, headers, calls.split(body, size)) for size in (1 << 20, step))
    assert (whole is None) == (parts is None)
    if whole is None:
        return
    assert calls.SECRET.encode() not in whole[2]
    segments = [each for each in unquote(target.partition("?")[0]).lower().split("/") if each]
    if len(segments) == 2 and segments[0].startswith("bot"):
        assert segments[0] == "bot1:ph" and segments[1] not in ("setwebhook", "deletewebhook", "logout", "close")
        if segments[1].startswith(("send", "copy", "forward")):
            for sent in (whole, parts):
                assert _list_chats(*sent) == {calls.PERSON}


def _list_chats(query, headers, body):
    """Read the call as a server does, with none of the proxy's parsers."""
    pairs, kind = parse_qsl(query), headers["Content-Type"]
    if body and kind.startswith("multipart/"):
        parts = message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + body).get_payload()
        texts = [part for part in parts if not part.get_filename()] if isinstance(parts, list) else []
        pairs += [(part.get_param("name", header="content-disposition"), part.get_payload()) for part in texts]
    elif body:
        pairs += json.loads(body).items() if "json" in kind else parse_qsl(body.decode())
    chats = [value for name, value in pairs if name == "chat_id" and value is not None]
    # Telegram takes no list for a chat, so one that holds only the admitted chat does no harm.
    return {word for chat in chats for word in re.findall(r"[^\[\]', ]+", str(chat)) if word != "None"}
