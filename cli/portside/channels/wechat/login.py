"""The QR login: show a code, and follow its status until a phone confirms it."""

import re
import time
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

from portside.channels.polling import Poller
from portside.channels.wechat import ilink
from portside.errors import Failure, ProviderFailure, UsageError
from portside.net.client import Http
from portside.parsing.json_fields import get_str
from portside.prompter import Prompter

_LOGIN_TIMEOUT = 480
_MAX_CODES = 4
# The server holds a poll for 35 seconds.
_POLL_SECONDS = 40
_PAUSE_SECONDS = 1.0


def log_in(http: Http, prompter: Prompter) -> dict[str, Any]:
    """Run the login and return its last reply, whose status is `confirmed` or `binded_redirect`."""
    poller = Poller(prompter, _LOGIN_TIMEOUT)
    with prompter.showing_code("Scan this in WeChat, then confirm there. That makes you the owner.") as show:
        for _ in range(_MAX_CODES):
            answer = _wait_for_scan(http, prompter, _show_new_code(http, show), poller)
            if answer["status"] == "verify_code_blocked":
                prompter.warn("The number was wrong too often, so WeChat withdrew that code.")
            elif answer["status"] != "expired":
                return answer
    raise Failure(f"{_MAX_CODES} WeChat codes ran out before one was confirmed.", "Try again with the phone at hand.")


def _show_new_code(http: Http, show: Callable[[str], None]) -> str:
    # The list is empty because the server would keep a listed token instead of issuing a new one.
    answer = ilink.post(http, f"{ilink.LOGIN_URL}/ilink/bot/get_bot_qrcode?bot_type=3", {"local_token_list": []})
    handle, link = get_str(answer, "qrcode"), get_str(answer, "qrcode_img_content")
    if not (handle and re.fullmatch(r"[!-~]{1,2000}", link)):
        raise ProviderFailure("WeChat gave no code to scan.", "Try again later.")
    show(link)
    return handle


def _wait_for_scan(http: Http, prompter: Prompter, handle: str, poller: Poller) -> dict[str, Any]:
    origin, query, last, say_once = ilink.LOGIN_URL, {"qrcode": handle}, "wait", cache(prompter.say)

    def poll() -> dict[str, Any]:
        return ilink.get(http, f"{origin}/ilink/bot/get_qrcode_status", _POLL_SECONDS, **query)

    for answer in poller.poll(poll):
        status = answer.get("status")
        if status in ("confirmed", "binded_redirect", "expired", "verify_code_blocked"):
            return answer
        if status == "need_verifycode":
            asked = time.monotonic()
            query["verify_code"] = _ask_number(prompter, again="verify_code" in query)
            poller.deadline += time.monotonic() - asked
        elif status == "scaned":
            query.pop("verify_code", None)
            say_once("Scanned. Now confirm on the phone.")
        elif status == "scaned_but_redirect":
            origin = ilink.require_origin(f"https://{host}") if (host := answer.get("redirect_host")) else origin
        elif status != "wait":
            summary = "WeChat's pairing took a step that Portside does not know."
            remedy = "Try again. If it happens again, upgrade Portside."
            raise ProviderFailure(summary, remedy, detail=f"Its status was {str(status)[:40]!a}.")
        if status in ("wait", last) and status != "need_verifycode":
            time.sleep(_PAUSE_SECONDS)
        last = last if status == "wait" else status
    raise Failure("Nobody confirmed the WeChat code in 8 minutes.", "Try again with the phone at hand.")


def _ask_number(prompter: Prompter, *, again: bool) -> str:
    if not prompter.interactive:
        remedy = "Run the command in a terminal."
        raise UsageError("WeChat wants the number that the phone shows, and there is no terminal to ask in.", remedy)
    if again:
        prompter.warn("That is not the number on the phone.")
    while True:
        digits = "".join(unicodedata.normalize("NFKC", prompter.text("The number that the phone shows")).split())
        if re.fullmatch(r"[0-9]{1,16}", digits):
            return digits
        prompter.warn("Type only its digits.")
