"""WeChat's bots, which are made by scanning a code."""

import re
from typing import Any

from portside import channels
from portside.channels.base import Channel, Notice, Problem, Proof, Values
from portside.channels.wechat import ilink, login, sending
from portside.errors import Failure, ProviderFailure
from portside.net import Http
from portside.plan.values import split_ids
from portside.prompter import Prompter


class WeChat(Channel):
    cannot_invite = "Its bot belongs to the account that scanned, and has no link or name for a guest to find it by."
    reads_agent_files = True
    agent_file_names = sending.TOKEN_FILES

    def owner(self, values: Values) -> str:
        return values.get("userId") or super().owner(values)

    def send(self, http: Http, values: Values, notice: Notice) -> None:
        # iLink does not promise to drop a repeated client id, so `drops_repeats` stays off.
        sending.send(http, values, notice)

    def prove(self, http: Http, values: Values) -> Proof:
        """iLink has no call that names the bot. This one needs the token, and reads no message."""
        url = f"{ilink.checked_origin(values['baseUrl'])}/ilink/bot/getconfig"
        answer = ilink.post(http, url, {"ilink_user_id": values["userId"]}, values["botToken"])
        problems = []
        if code := ilink.error_in(answer):
            problems.append(
                Problem(
                    "channel.unreachable",
                    f"WeChat answered with error {str(code)[:12]}, which says nothing about the token.",
                    "Write to the bot to see whether it answers.",
                )
            )
        return Proof("", values["accountId"], tuple(problems))

    def pair(self, http: Http, values: Values, prompter: Prompter) -> Values:
        answer = login.log_in(http, prompter)
        if answer["status"] == "binded_redirect":
            if not values["botToken"]:
                raise Failure(
                    "This WeChat account is already bound to a bot, so WeChat gave no token.",
                    "Remove that bot in WeChat and scan again, or set WECHAT_BOT_TOKEN and WECHAT_ACCOUNT_ID.",
                )
            prompter.say("This WeChat account is already bound, so the token stays as it is.")
            return {"botToken": values["botToken"]}
        owner = _field(answer, "ilink_user_id", "userId")
        # Whoever scanned the last time was admitted only for that.
        others = [each for each in split_ids(values["allowedIds"]) if each not in (owner, values["userId"])]
        return {
            "botToken": _field(answer, "bot_token", "botToken"),
            "accountId": re.sub(r"[@.]", "-", _field(answer, "ilink_bot_id", "accountId")),
            "baseUrl": ilink.checked_origin(answer.get("baseurl") or ilink.LOGIN_URL),
            "userId": owner,
            "allowedIds": ",".join([owner, *others]),
        }

    def completed(self, http: Http | None, values: Values) -> Values:
        return {"allowedIds": ",".join(split_ids(f"{values['userId']},{values['allowedIds']}"))}

    def admits_unlisted_owner(self, values: Values) -> bool:
        return bool(values["userId"])

    def next_steps(self, values: Values, proof: Proof | None) -> list[str]:
        if values["userId"] or values["allowedIds"]:
            return []
        return ["Nobody is answered on WeChat until WECHAT_USER_ID or WECHAT_ALLOWED_IDS is set."]


def _field(answer: dict[str, Any], name: str, input_id: str) -> str:
    """These become file names, headers and list entries, so they are held to the same rules as typed ones."""
    pattern = next(item.pattern for item in channels.manifest("wechat").inputs if item.id == input_id)
    value = answer.get(name)
    if not isinstance(value, str) or not re.fullmatch(pattern, value.strip()):
        raise ProviderFailure(f"WeChat confirmed the scan without a usable {name}.", "Try again.")
    return value.strip()


CHANNEL = WeChat()
