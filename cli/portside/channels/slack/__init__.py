"""Slack's Web API and Socket Mode."""

import html
import re
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any
from urllib.parse import urlencode

from portside import channels
from portside.channels import shapes
from portside.channels.base import (
    OWNER_PATIENCE,
    Approach,
    Channel,
    Invitation,
    Notice,
    Problem,
    Proof,
    Values,
    new_nonce,
)
from portside.channels.escaping import escaped_within
from portside.channels.patience import Patience
from portside.channels.slack.app import creation_link, needed_scopes
from portside.errors import Failure, ProviderFailure, Rejected, Unreachable
from portside.net import Http, Reply
from portside.prompter import Prompter

_INPUTS = {item.id: item for item in channels.manifest("slack").secrets}
_APP_ID = re.compile(r"(?:^xapp-[0-9]+-|[?&]app_id=)(A[A-Z0-9]+)\b")
_ID = r"[A-Z][A-Z0-9]{1,30}"
_SOCKET = r"wss://[a-z0-9.-]{1,60}\.slack\.com/[!-~]*"
# It is typed by hand, and only members of the workspace can try.
_NONCE_LENGTH = 8
_RECONNECT_SECONDS = 1
_AS_PLAIN_TEXT = {"mrkdwn": "false", "parse": "none", "unfurl_links": "false", "unfurl_media": "false"}
_REMEDIES = {
    "messages_tab_disabled": "In the app's settings, open App Home and switch on the Messages Tab.",
    **dict.fromkeys(
        ("user_not_found", "user_not_visible", "user_disabled", "cannot_dm_bot", "channel_not_found"),
        "Put the member id of a person in this workspace first in SLACK_ALLOWED_USERS.",
    ),
}


class Slack(Channel):
    def introduction(self, sandbox_name: str) -> list[str]:
        return ["This link creates a Slack app with all that the agent needs:", creation_link(sandbox_name)]

    def prove(self, http: Http, values: Values) -> Proof:
        reply = _call(http, values, "botToken", "auth.test")
        bot = reply.json()
        if not (bot_id := shapes.matching(_ID, bot, "bot_id")):
            if values["botToken"].startswith("xoxb-"):
                raise reply.unexpected("Slack")
            raise _rejected("botToken", "The Slack bot token is a person's user token, not a bot's.")
        listener = _APP_ID.search(_socket_url(http, values)) or _APP_ID.search(values["appToken"])
        # A Slack that names no scopes is not said to lack any.
        granted = reply.headers.get("X-OAuth-Scopes")
        missing = [s for s in needed_scopes(values) if granted is not None and s not in re.split(r"[, ]+", granted)]
        app_id = "" if "users:read" in missing else _app_of(http, values, bot_id)
        label = f"@{shapes.name(bot, 'user')} in {shapes.name(bot, 'team')}"
        if app_id and listener and listener[1] != app_id:
            raise Rejected(
                f"The Slack tokens are of different apps: the bot token is of {app_id} ({label}), "
                f"and the app token of {listener[1]}.",
                f"Make an app token with connections:write at https://api.slack.com/apps/{app_id}/general",
                "appToken",
            )
        app_id = app_id or (listener[1] if listener else "")
        problems = (_missing_scopes(label, app_id, missing),) if missing else ()
        return Proof(
            app_id, label, problems, {"team": shapes.matching(_ID, bot, "team_id"), "missing": " ".join(missing)}
        )

    def find_owner(self, http: Http, values: Values, proof: Proof, prompter: Prompter) -> str:
        if "im:history" in proof.facts["missing"].split():
            raise ProviderFailure("Without im:history, the app cannot hear who its owner is.", proof.problems[0].remedy)
        nonce = new_nonce()[:_NONCE_LENGTH]
        link = "https://slack.com/app_redirect?" + urlencode({"app": proof.identity, "team": proof.facts["team"]})
        caption = f"Scan this to open the app, and send it {nonce} to become the owner."
        shown = hinted = False
        with prompter.showing_code(caption) as show, closing(_envelopes(http, values, prompter)) as envelopes:
            for envelope in envelopes:
                # Not sooner, since Slack keeps nothing for an app that is not listening.
                if envelope.get("type") == "hello" and not shown:
                    if shapes.number(envelope, "num_connections") > 1:
                        prompter.warn("Another program is listening to this app, and may get your message.", "Stop it.")
                    show(link)
                    shown = True
                if not (approach := _approach_in(envelope)):
                    continue
                # A copied code may bring its formatting with it.
                if approach.text.strip(" \n`*_.").lower() == nonce:
                    return approach.sender
                if not hinted:
                    prompter.say(f"Another message was ignored. Send {nonce} and nothing else.")
                    hinted = True
        raise Failure(
            "Nobody sent the code in 10 minutes.",
            "Check that the app subscribes to the message.im event and try again, or set SLACK_ALLOWED_USERS.",
        )

    def send(self, http: Http, values: Values, notice: Notice) -> None:
        try:
            reply = _call(http, values, "botToken", "conversations.open", users=notice.owner)
            if not (chat := shapes.matching(_ID, reply.json(), "channel", "id")):
                raise reply.unexpected("Slack")
        except Unreachable as failure:
            # Whatever became of that call, it posted nothing.
            failure.in_doubt = False
            raise
        text = escaped_within(notice.text, partial(html.escape, quote=False), channels.manifest("slack").text_limit)
        _call(http, values, "botToken", "chat.postMessage", channel=chat, text=text, **_AS_PLAIN_TEXT)

    def invitation(self, code: str, bot: Proof) -> Invitation:
        return Invitation(f"In Slack, send {bot.label or 'the app'} this direct message: {code}")

    def approaches(self, delivery: Any, identity: str) -> Iterator[Approach]:
        # The socket carries no token, so only this tells it from one of another app.
        is_ours = not identity or shapes.text(delivery, "payload", "api_app_id") == identity
        if is_ours and (approach := _approach_in(delivery)):
            yield approach

    def next_steps(self, values: Values, proof: Proof | None) -> list[str]:
        return ["To use it in a Slack channel, /invite it there and mention it."]


def _approach_in(envelope: object) -> Approach | None:
    event = shapes.mapping(envelope, "payload", "event")
    sender = shapes.person("slack", event, "user")
    is_direct = (event.get("type"), event.get("channel_type")) == ("message", "im")
    # An edit has a subtype.
    if sender and is_direct and not {"bot_id", "subtype"} & event.keys():
        return Approach(sender, shapes.text(event, "text"))
    return None


def _missing_scopes(label: str, app_id: str, missing: list[str]) -> Problem:
    page = f"https://api.slack.com/apps/{app_id}/oauth" if app_id else "https://api.slack.com/apps"
    return Problem(
        "channel.missing-scope",
        f"{label} lacks scopes that these settings need: {', '.join(missing)}.",
        f"Add them under Bot Token Scopes, then reinstall the app: {page}",
    )


def _app_of(http: Http, values: Values, bot_id: str) -> str:
    return shapes.matching(_ID, _call(http, values, "botToken", "bots.info", bot=bot_id).json(), "bot", "app_id")


def _socket_url(http: Http, values: Values) -> str:
    reply = _call(http, values, "appToken", "apps.connections.open")
    if not (url := shapes.matching(_SOCKET, reply.json(), "url")):
        raise reply.unexpected("Slack")
    return url


def _envelopes(http: Http, values: Values, prompter: Prompter) -> Generator[dict[str, Any], None, None]:
    """What Socket Mode delivers while the owner is awaited. Slack ends a socket now and then."""
    patience = Patience(prompter, time.monotonic() + OWNER_PATIENCE)
    with ExitStack() as opened:
        for socket in patience.answers(lambda: opened.enter_context(http.socket(_socket_url(http, values)))):
            while (envelope := socket.receive(patience.deadline)) is not None and envelope.get("type") != "disconnect":
                if envelope_id := shapes.name(envelope, "envelope_id"):
                    # Or Slack would send it again, to the agent.
                    socket.send({"envelope_id": envelope_id})
                yield envelope
            if shapes.text(envelope, "reason") == "link_disabled":
                raise ProviderFailure("The Slack app has Socket Mode off.", "Switch it on in the app's settings.")
            opened.close()
            time.sleep(_RECONNECT_SECONDS)


def _rejected(input_id: str, message: str) -> Rejected:
    return Rejected(message, _INPUTS[input_id].help, input_id)


def _call(http: Http, values: Values, input_id: str, method: str, **fields: str) -> Reply:
    headers = {"Authorization": f"Bearer {values[input_id]}"}
    reply = http.request("POST", f"https://slack.com/api/{method}", headers=headers, data=fields)
    answer, item = reply.json(), _INPUTS[input_id]
    if answer.get("ok") is True:
        return reply
    if answer.get("ok") is not False or reply.status >= 500:
        raise reply.unexpected("Slack")
    error = shapes.matching(r"[a-z_]{1,60}", answer, "error")
    if error in item.refusals:
        raise _rejected(input_id, f"Slack rejected the {item.label} ({error}).")
    if error == "not_allowed_token_type":
        raise _rejected(input_id, f"Slack takes the {item.label} for another kind of token. Are the two swapped?")
    if error == "missing_scope" and input_id == "appToken":
        raise _rejected(input_id, "The Slack app token lacks the scope connections:write.")
    if error == "missing_scope" and re.fullmatch(r"[a-z_:.,]{1,200}", needed := str(answer.get("needed", ""))):
        remedy = "Add it under Bot Token Scopes, then reinstall the app: https://api.slack.com/apps"
        raise ProviderFailure(f"The Slack app lacks the scope {needed}.", remedy)
    if error in ("ratelimited", "rate_limited"):
        raise reply.rate_limit("Slack")
    if error and reply.status == 200:
        remedy = _REMEDIES.get(error, "Try again later, or ask the workspace's admin.")
        raise ProviderFailure(f"Slack refused {method} ({error}).", remedy)
    raise reply.unexpected("Slack")


CHANNEL = Slack()
