"""Discord's HTTP API."""

import base64
from typing import Any

from portside import __version__
from portside.channels.base import Channel, Problem, Proof, Values
from portside.errors import ProviderFailure, Rejected, Unreachable
from portside.net import Http
from portside.prompter import Prompter

# Among an application's flags. Discord grants the first to large bots, and the others are the bot's own switches.
_CONTENT_GRANTED, _CONTENT_ON, _MEMBERS_ON, _PRESENCE_ON = 1 << 18, 1 << 19, 1 << 15, 1 << 13
# View, send, embed, attach, react, read history, and make and send in public threads.
_PERMISSIONS = 309237763136
_BLOCKED_BY_CLOUDFLARE = 40333
_PORTAL = "https://discord.com/developers/applications"


class Discord(Channel):
    def prove(self, http: Http, values: Values) -> Proof:
        application = _call(http, values, "GET", "applications/@me")
        bot = application.get("bot") or _call(http, values, "GET", "users/@me")
        label = f"@{bot.get('username', '')}"
        problems = []
        if not application.get("flags", 0) & (_CONTENT_GRANTED | _CONTENT_ON):
            problems.append(
                Problem(
                    "channel.intent-off",
                    f"The Message Content intent of {label} is off, so Discord will not let the agent connect.",
                    f"Let Portside switch it on (--yes agrees), or do it at {_PORTAL}/{application['id']}/bot",
                    offer="Switch it on?",
                )
            )
        # A team's application names a made-up user as its owner.
        team, person = application.get("team"), application.get("owner") or {}
        facts = {
            "application": str(application["id"]),
            "owner": str(team.get("owner_user_id", "") if team else person.get("id", "")),
        }
        # The bot's id as its tokens begin with it, so that an unchecked token can be compared with a checked one.
        identity = base64.b64encode(str(bot["id"]).encode()).decode().rstrip("=")
        return Proof(identity, label, tuple(problems), facts)

    def repair(self, http: Http, values: Values, problem: Problem) -> None:
        # A switch that is left out would be turned off.
        others = _call(http, values, "GET", "applications/@me").get("flags", 0) & (_MEMBERS_ON | _PRESENCE_ON)
        changed = _call(http, values, "PATCH", "applications/@me", json={"flags": others | _CONTENT_ON})
        if not changed.get("flags", 0) & _CONTENT_ON:
            raise ProviderFailure("Discord left the intent off.", f"Switch it on at {_PORTAL}/{changed['id']}/bot")

    def find_owner(self, http: Http, values: Values, proof: Proof, prompter: Prompter) -> str:
        if not proof.facts["owner"].isdigit():
            raise ProviderFailure("Discord did not say who owns the application.", "Set DISCORD_USER_ID.")
        return proof.facts["owner"]

    def next_steps(self, values: Values, proof: Proof | None) -> list[str]:
        reason = "Discord lets you write to the bot once you share a server with it."
        application = proof.facts["application"] if proof else _id_in(values["botToken"])
        if not application:
            return [f"{reason} Invite it from the OAuth2 page at {_PORTAL}"]
        link = f"https://discord.com/oauth2/authorize?client_id={application}&scope=bot&permissions={_PERMISSIONS}"
        return [f"{reason} Invite it:", link]


def _id_in(token: str) -> str:
    """The bot's id, which is its application's too unless that is very old."""
    try:
        decoded = base64.b64decode(token.partition(".")[0] + "==")
    except ValueError:
        return ""
    return decoded.decode() if decoded.isdigit() else ""


def _call(http: Http, values: Values, method: str, path: str, **options: Any) -> dict[str, Any]:
    headers = {
        "Authorization": f"Bot {values['botToken']}",
        # Cloudflare turns away any other form.
        "User-Agent": f"DiscordBot (portside, {__version__})",
    }
    reply = http.request(method, f"https://discord.com/api/v10/{path}", headers=headers, **options)
    answer = reply.json()
    if reply.status == 200 and "id" in answer:
        return answer
    code = answer.get("code")
    if reply.status == 401 and "message" in answer:
        raise Rejected("Discord rejected the bot token.", f"Open the Bot page at {_PORTAL} and choose Reset Token.")
    if code == _BLOCKED_BY_CLOUDFLARE or (reply.status in (403, 429) and not answer and "CF-Ray" in reply.headers):
        raise Unreachable(
            f"Cloudflare blocked the call to Discord (HTTP {reply.status}), so the token was not checked.",
            "Wait, or try from another network. Addresses of VPNs and hosting firms are often blocked.",
        )
    if reply.status in (400, 403) and isinstance(code, int):
        raise ProviderFailure(f"Discord refused the call (code {code}).", f"Check the Bot page at {_PORTAL}")
    raise reply.unexpected("Discord")


CHANNEL = Discord()
