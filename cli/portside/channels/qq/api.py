"""Calls to QQ's bot API, which takes a short-lived token that the app's secret buys."""

from typing import Any

from portside.channels.base import ChannelValues
from portside.errors import CredentialRejected, ProviderFailure, Unreachable
from portside.net.client import Http, Reply
from portside.parsing.json_fields import get_int, get_match

CONSOLE_URL = "https://q.qq.com"
ADDRESS_NOT_LISTED = 11298
_RATE_LIMITS = (100001, 22009)
_NO_SUCH_BOT = ("QQ has no active bot with that app id.", f"Check the bot's AppID and state at {CONSOLE_URL}.", "appId")
_REJECTIONS = {
    10004: _NO_SUCH_BOT,
    100007: _NO_SUCH_BOT,
    100016: ("QQ rejected the app id and secret.", f"Copy both again from the bot's page at {CONSOLE_URL}."),
}


class CallRefused(ProviderFailure):
    """QQ's own refusal of a call, for a reason other than the credentials."""

    def __init__(self, code: int, remedy: str) -> None:
        super().__init__(f"QQ refused the call (code {code}).", remedy)
        self.provider_code = code


def sign_in(http: Http, values: ChannelValues) -> str:
    """Return the value of the Authorization header. QQ repeats a token until it expires, so no agent is disturbed."""
    body = {"appId": values["appId"], "clientSecret": values["clientSecret"]}
    try:
        reply = http.request("POST", "https://bots.qq.com/app/getAppAccessToken", json=body)
        if reply.status == 200 and (token := get_match(r"[!-~]{1,4096}", reply.json(), "access_token")):
            return f"QQBot {token}"
        # QQ rejects a secret with HTTP 200.
        if reply.status < 500 and (rejection := _REJECTIONS.get(get_int(reply.json(), "code"))):
            raise CredentialRejected(*rejection)
        raise _explain(reply, "Try again later.")
    except Unreachable as failure:
        # This call posts nothing, so a retry cannot send a notice twice.
        failure.in_doubt = False
        raise


def call(
    http: Http, authorization: str, path: str, field: str, body: dict[str, Any] | None = None, remedy: str = ""
) -> dict[str, Any]:
    """GET the path, or POST the body to it. Only a reply that has `field` is a success."""
    url, headers = f"https://api.sgroup.qq.com{path}", {"Authorization": authorization}
    reply = http.request("POST" if body else "GET", url, headers=headers, json=body)
    if reply.status == 200 and get_match(r"[!-~]{1,2000}", reply.json(), field):
        return reply.json()
    raise _explain(reply, remedy or f"Check the bot's state at {CONSOLE_URL}.")


def _explain(reply: Reply, remedy: str) -> ProviderFailure:
    code = get_int(reply.json(), "code")
    if code in _RATE_LIMITS:
        return reply.to_rate_limit("QQ")
    if not code or reply.status == 429 or reply.status >= 500:
        return reply.to_failure("QQ")
    if code == ADDRESS_NOT_LISTED:
        remedy = f"Add this machine's public address to the bot's IP allowlist at {CONSOLE_URL}."
    return CallRefused(code, remedy)
