"""The scan that binds a bot. QQ encrypts the bot's secret under a key that Portside makes for each code."""

import base64
import secrets
from functools import partial
from typing import Any
from urllib.parse import urlencode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from portside import channels
from portside.channels import replies, scan
from portside.channels.qq.api import CONSOLE_URL
from portside.errors import ProviderFailure
from portside.net.client import Http
from portside.parsing.json_fields import get_dict, get_int, get_match, get_str
from portside.prompter import Prompter

_DONE, _EXPIRED = 2, 3
_NONCE_BYTES = 12
_POLL_SECONDS = 2.0
_REMEDY = f"Try again, or set QQ_APP_ID and QQ_CLIENT_SECRET from the bot's page at {CONSOLE_URL}."


def bind(http: Http, prompter: Prompter) -> dict[str, str]:
    """Return the inputs that a scan gives. The allowlist is whoever scanned, or empty if QQ does not say."""
    caption = "Scan this in QQ, then choose a bot there. That makes you the owner."
    return scan.wait_for_scan(prompter, "QQ", caption, partial(_create_code, http))


def _create_code(http: Http) -> scan.ScanCode[dict[str, str]]:
    key = secrets.token_bytes(32)
    task = get_match(r"[!-~]{1,200}", _post(http, "create_bind_task", key=base64.b64encode(key).decode()), "task_id")
    if not task:
        raise ProviderFailure("QQ gave no code to scan.", _REMEDY)
    link = f"{CONSOLE_URL}/qqbot/openclaw/connect.html?{urlencode({'task_id': task, 'source': '', '_wv': 2})}"
    return scan.ScanCode(link, partial(_poll, http, task, key), _POLL_SECONDS)


def _poll(http: Http, task: str, key: bytes) -> dict[str, str] | None:
    answer = _post(http, "poll_bind_result", task_id=task)
    if get_int(answer, "status") == _EXPIRED:
        raise scan.CodeExpiredError
    if get_int(answer, "status") != _DONE:
        return None
    given = {"appId": answer.get("bot_appid"), "clientSecret": _decrypt(get_str(answer, "bot_encrypt_secret"), key)}
    required = (item for item in channels.get_manifest("qq").inputs if item.required)
    values = {item.id: get_match(item.pattern, given, item.id) for item in required}
    if not all(values.values()):
        raise ProviderFailure("QQ confirmed the scan without a usable app id and secret.", _REMEDY)
    return values | {"allowedUsers": replies.get_user_id("qq", answer, "user_openid")}


def _decrypt(text: str, key: bytes) -> str:
    try:
        sealed = base64.b64decode(text)
        return AESGCM(key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None).decode()
    except (ValueError, InvalidTag):
        return ""


def _post(http: Http, call: str, **body: str) -> dict[str, Any]:
    # Without this header, the site may answer with a page that challenges robots.
    reply = http.request("POST", f"{CONSOLE_URL}/lite/{call}", json=body, headers={"Accept": "application/json"})
    code = reply.json().get("retcode")
    if reply.status != 200 or type(code) is not int:
        raise reply.to_failure("QQ")
    if code:
        raise ProviderFailure(f"QQ ended the pairing (code {code}).", _REMEDY)
    return get_dict(reply.json(), "data")
