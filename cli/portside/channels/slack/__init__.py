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
from portside.channels import json_fields
from portside.channels.base import (
    OWNER_TIMEOUT,
    ChannelAdapter,
    ChannelProblem,
    ChannelValues,
    DirectMessage,
    InviteText,
    Notice,
    Verification,
    new_nonce,
)
from portside.channels.escaping import escape_to_fit
from portside.channels.polling import Poller
from portside.channels.slack.app import build_app_link, list_needed_scopes
from portside.errors import CredentialRejected, Failure, ProviderFailure, Unreachable
from portside.net import Http, Reply
from portside.prompter import Prompter

_INPUTS = {item.id: item for item in channels.get_manifest("slack").secrets}
_APP_ID = re.compile(r"(?:^xapp-[0-9]+-|[?&]app_id=)(A[A-Z0-9]+)\b")
_ID = r"[A-Z][A-Z0-9]{1,30}"
_SOCKET_URL = r"wss://[a-z0-9.-]{1,60}\.slack\.com/[!-~]*"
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


class Slack(ChannelAdapter):
    def describe_setup(self, sandbox_name: str) -> list[str]:
        return ["This link creates a Slack app with all that the agent needs:", build_app_link(sandbox_name)]

    def verify(self, http: Http, values: ChannelValues) -> Verification:
        reply = _call_api(http, values, "botToken", "auth.test")
        bot = reply.json()
        if not (bot_id := json_fields.get_match(_ID, bot, "bot_id")):
            if values["botToken"].startswith("xoxb-"):
                raise reply.to_failure("Slack")
            raise _build_rejection("botToken", "The Slack bot token is a person's user token, not a bot's.")
        listener = _APP_ID.search(_fetch_socket_url(http, values)) or _APP_ID.search(values["appToken"])
        # A Slack that names no scopes is not said to lack any.
        granted = reply.headers.get("X-OAuth-Scopes")
        missing = [
            s for s in list_needed_scopes(values) if granted is not None and s not in re.split(r"[, ]+", granted)
        ]
        app_id = "" if "users:read" in missing else _fetch_app_id(http, values, bot_id)
        label = f"@{json_fields.get_name(bot, 'user')} in {json_fields.get_name(bot, 'team')}"
        if app_id and listener and listener[1] != app_id:
            raise CredentialRejected(
                f"The Slack tokens are of different apps: the bot token is of {app_id} ({label}), "
                f"and the app token of {listener[1]}.",
                f"Make an app token with connections:write at https://api.slack.com/apps/{app_id}/general",
                "appToken",
            )
        app_id = app_id or (listener[1] if listener else "")
        problems = (_build_scope_problem(label, app_id, missing),) if missing else ()
        return Verification(
            app_id, label, problems, {"team": json_fields.get_match(_ID, bot, "team_id"), "missing": " ".join(missing)}
        )

    def discover_owner(self, http: Http, values: ChannelValues, verified: Verification, prompter: Prompter) -> str:
        if "im:history" in verified.details["missing"].split():
            raise ProviderFailure(
                "Without im:history, the app cannot hear who its owner is.", verified.problems[0].remedy
            )
        nonce = new_nonce()[:_NONCE_LENGTH]
        link = "https://slack.com/app_redirect?" + urlencode(
            {"app": verified.identity, "team": verified.details["team"]}
        )
        caption = f"Scan this to open the app, and send it {nonce} to become the owner."
        shown = hinted = False
        with prompter.showing_code(caption) as show, closing(_read_envelopes(http, values, prompter)) as envelopes:
            for envelope in envelopes:
                # Not sooner, since Slack keeps nothing for an app that is not listening.
                if envelope.get("type") == "hello" and not shown:
                    if json_fields.get_int(envelope, "num_connections") > 1:
                        prompter.warn("Another program is listening to this app, and may get your message.", "Stop it.")
                    show(link)
                    shown = True
                if not (approach := _parse_dm(envelope)):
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

    def send(self, http: Http, values: ChannelValues, notice: Notice) -> None:
        try:
            reply = _call_api(http, values, "botToken", "conversations.open", users=notice.owner)
            if not (chat := json_fields.get_match(_ID, reply.json(), "channel", "id")):
                raise reply.to_failure("Slack")
        except Unreachable as failure:
            # Whatever became of that call, it posted nothing.
            failure.in_doubt = False
            raise
        text = escape_to_fit(notice.text, partial(html.escape, quote=False), channels.get_manifest("slack").text_limit)
        _call_api(http, values, "botToken", "chat.postMessage", channel=chat, text=text, **_AS_PLAIN_TEXT)

    def format_invite(self, code: str, bot: Verification) -> InviteText:
        return InviteText(f"In Slack, send {bot.label or 'the app'} this direct message: {code}")

    def parse_direct_messages(self, payload: Any, identity: str) -> Iterator[DirectMessage]:
        # The socket carries no token, so only this tells it from one of another app.
        is_ours = not identity or json_fields.get_str(payload, "payload", "api_app_id") == identity
        if is_ours and (approach := _parse_dm(payload)):
            yield approach

    def list_next_steps(self, values: ChannelValues, verified: Verification | None) -> list[str]:
        return ["To use it in a Slack channel, /invite it there and mention it."]


def _parse_dm(envelope: object) -> DirectMessage | None:
    event = json_fields.get_dict(envelope, "payload", "event")
    sender = json_fields.get_user_id("slack", event, "user")
    is_direct = (event.get("type"), event.get("channel_type")) == ("message", "im")
    # An edit has a subtype.
    if sender and is_direct and not {"bot_id", "subtype"} & event.keys():
        return DirectMessage(sender, json_fields.get_str(event, "text"))
    return None


def _build_scope_problem(label: str, app_id: str, missing: list[str]) -> ChannelProblem:
    page = f"https://api.slack.com/apps/{app_id}/oauth" if app_id else "https://api.slack.com/apps"
    return ChannelProblem(
        "channel.missing-scope",
        f"{label} lacks scopes that these settings need: {', '.join(missing)}.",
        f"Add them under Bot Token Scopes, then reinstall the app: {page}",
    )


def _fetch_app_id(http: Http, values: ChannelValues, bot_id: str) -> str:
    return json_fields.get_match(
        _ID, _call_api(http, values, "botToken", "bots.info", bot=bot_id).json(), "bot", "app_id"
    )


def _fetch_socket_url(http: Http, values: ChannelValues) -> str:
    reply = _call_api(http, values, "appToken", "apps.connections.open")
    if not (url := json_fields.get_match(_SOCKET_URL, reply.json(), "url")):
        raise reply.to_failure("Slack")
    return url


def _read_envelopes(http: Http, values: ChannelValues, prompter: Prompter) -> Generator[dict[str, Any], None, None]:
    """What Socket Mode delivers while the owner is awaited. Slack ends a socket now and then."""
    patience = Poller(prompter, time.monotonic() + OWNER_TIMEOUT)
    with ExitStack() as opened:
        for socket in patience.poll(lambda: opened.enter_context(http.open_websocket(_fetch_socket_url(http, values)))):
            while (envelope := socket.receive(patience.deadline)) is not None and envelope.get("type") != "disconnect":
                if envelope_id := json_fields.get_name(envelope, "envelope_id"):
                    # Or Slack would send it again, to the agent.
                    socket.send({"envelope_id": envelope_id})
                yield envelope
            if json_fields.get_str(envelope, "reason") == "link_disabled":
                raise ProviderFailure("The Slack app has Socket Mode off.", "Switch it on in the app's settings.")
            opened.close()
            time.sleep(_RECONNECT_SECONDS)


def _build_rejection(input_id: str, message: str) -> CredentialRejected:
    return CredentialRejected(message, _INPUTS[input_id].help, input_id)


def _call_api(http: Http, values: ChannelValues, input_id: str, method: str, **fields: str) -> Reply:
    headers = {"Authorization": f"Bearer {values[input_id]}"}
    reply = http.request("POST", f"https://slack.com/api/{method}", headers=headers, data=fields)
    answer, item = reply.json(), _INPUTS[input_id]
    if answer.get("ok") is True:
        return reply
    if answer.get("ok") is not False or reply.status >= 500:
        raise reply.to_failure("Slack")
    error = json_fields.get_match(r"[a-z_]{1,60}", answer, "error")
    if error in item.refusals:
        raise _build_rejection(input_id, f"Slack rejected the {item.label} ({error}).")
    if error == "not_allowed_token_type":
        raise _build_rejection(
            input_id, f"Slack takes the {item.label} for another kind of token. Are the two swapped?"
        )
    if error == "missing_scope" and input_id == "appToken":
        raise _build_rejection(input_id, "The Slack app token lacks the scope connections:write.")
    if error == "missing_scope" and re.fullmatch(r"[a-z_:.,]{1,200}", needed := str(answer.get("needed", ""))):
        remedy = "Add it under Bot Token Scopes, then reinstall the app: https://api.slack.com/apps"
        raise ProviderFailure(f"The Slack app lacks the scope {needed}.", remedy)
    if error in ("ratelimited", "rate_limited"):
        raise reply.to_rate_limit("Slack")
    if error and reply.status == 200:
        remedy = _REMEDIES.get(error, "Try again later, or ask the workspace's admin.")
        raise ProviderFailure(f"Slack refused {method} ({error}).", remedy)
    raise reply.to_failure("Slack")


CHANNEL = Slack()
