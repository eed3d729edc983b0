"""Makes an app by a scan, through Feishu's device flow."""

import re
import time
from dataclasses import dataclass
from typing import Any

from portside import channels
from portside.channels import replies
from portside.channels.feishu.api import SITES
from portside.channels.scan import CodeExpiredError, ScanCode, wait_for_scan
from portside.errors import Failure, ProviderFailure
from portside.net.client import Http
from portside.parsing.json_fields import get_list, get_match, get_str
from portside.prompter import Prompter

_PASTE_REMEDY = "Try again, or set FEISHU_APP_ID and FEISHU_APP_SECRET to those of an app that you made yourself."
_SLOW_DOWN_SECONDS = 5


@dataclass(frozen=True, repr=False)
class RegisteredApp:
    id: str
    secret: str
    domain: str
    # Empty if Feishu did not say who scanned.
    owner: str


def register_app(http: Http, domain: str, prompter: Prompter) -> RegisteredApp:
    if "client_secret" not in get_list(_post(http, domain, action="init"), "supported_auth_methods"):
        raise ProviderFailure("Feishu does not offer an app secret by a scan.", _PASTE_REMEDY)
    caption = "Scan this in Feishu or Lark, then confirm there. That makes you the owner."
    return wait_for_scan(prompter, "Feishu", caption, lambda: _begin(http, domain))


def _begin(http: Http, domain: str) -> ScanCode[RegisteredApp]:
    wanted = {"archetype": "PersonalAgent", "auth_method": "client_secret", "request_user_info": "open_id"}
    code = _post(http, domain, action="begin", **wanted)
    if not (device_code := get_str(code, "device_code")):
        raise ProviderFailure("Feishu gave no code to scan.", _PASTE_REMEDY)

    def poll() -> RegisteredApp | None:
        nonlocal domain
        answer = _post(http, domain, action="poll", device_code=device_code)
        # The app is handed out by the server of whoever scanned, Feishu's or Lark's.
        if (brand := get_str(answer, "user_info", "tenant_brand")) in SITES and brand != domain:
            domain = brand
            if not answer.get("client_secret"):
                return None
        return _read_poll(answer, domain)

    interval, lifetime = _get_seconds(code, "interval", 5), _get_seconds(code, "expire_in", 600)
    return ScanCode(get_str(code, "verification_uri_complete"), poll, interval, lifetime)


def _read_poll(answer: dict[str, Any], domain: str) -> RegisteredApp | None:
    if answer.get("client_secret"):
        patterns = {item.id: item.pattern for item in channels.get_manifest("feishu").inputs}
        app_id = get_match(patterns["appId"], answer, "client_id")
        secret = get_match(patterns["appSecret"], answer, "client_secret")
        if not (app_id and secret):
            raise ProviderFailure("Feishu confirmed the scan without a usable app id and secret.", _PASTE_REMEDY)
        return RegisteredApp(app_id, secret, domain, replies.get_user_id("feishu", answer, "user_info", "open_id"))
    error = get_str(answer, "error")
    if error == "expired_token":
        raise CodeExpiredError
    if error == "access_denied":
        raise Failure("The scan was declined in Feishu.", "Try again, and confirm on the phone.")
    if error == "slow_down":
        time.sleep(_SLOW_DOWN_SECONDS)
    elif error not in ("", "authorization_pending"):
        reason = error if re.fullmatch("[a-z_]{1,40}", error) else "an unknown error"
        raise ProviderFailure(f"Feishu ended the scan with {reason}.", _PASTE_REMEDY)
    return None


def _post(http: Http, domain: str, **form: str) -> dict[str, Any]:
    """Return the reply. While a scan is pending, its status is 400."""
    site = SITES.get(domain, SITES["feishu"])
    reply = http.request("POST", f"https://accounts.{site}/oauth/v1/app/registration", data=form)
    if not (reply.status == 200 and reply.is_json):
        replies.raise_if_outage(reply, "Feishu", bool(get_str(reply.json(), "error")))
    return reply.json()


def _get_seconds(answer: dict[str, Any], name: str, default: float) -> float:
    value = answer.get(name)
    return value if isinstance(value, int | float) and 0 < value < 86400 else default
