"""A WeCom bot's WebSocket. A bot has only one, so a subscription disconnects whoever held it."""

import json
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from portside.channels.base import ChannelValues
from portside.domain.frames import FrameReply
from portside.errors import CredentialRejected, ProviderFailure, RateLimited, Unreachable
from portside.net.client import Http, JsonSocket
from portside.parsing.json_fields import get_dict, get_str

_URL = "wss://openws.work.weixin.qq.com"
_PING_SECONDS = 30
_WRONG_SECRET, _UNKNOWN_BOT = 853000, 93019
_BUSY = -1
_RATE_LIMITS = (45009, 45033, 846607)
# WeCom does not say how long to wait.
_RETRY_SECONDS = 30.0
_NO_ANSWER = "WeCom's connection gave no answer."


def read_error_code(answer: Mapping[str, Any]) -> int:
    """Return the answer's code, which is 0 for success. Raise for the codes that mean the same in every call."""
    if type(code := answer.get("errcode")) is not int or code == _BUSY:
        raise Unreachable("WeCom is not answering properly.", "Try again later.", in_doubt=True)
    if code in (_WRONG_SECRET, _UNKNOWN_BOT):
        summary = "WeCom rejected the secret." if code == _WRONG_SECRET else "WeCom knows no bot with this id."
        raise CredentialRejected(summary, "Copy the Bot ID and the Secret from the smart robot's page again.")
    if code in _RATE_LIMITS:
        raise RateLimited("WeCom is limiting the bot's requests.", "Wait a minute, then try again.", _RETRY_SECONDS)
    return code


def call_through_agent(
    send_frame: Callable[[str, str], FrameReply], command: str, body: Mapping[str, Any]
) -> int | None:
    """Send a command over the agent's socket, and return its answer's error code, or None if the agent has none."""
    frame = _build_frame(command, body)
    reply = send_frame(json.dumps(frame), frame["headers"]["req_id"])
    if not reply.sent:
        return None
    try:
        return read_error_code(get_dict(json.loads(reply.answer)))
    except ValueError:
        raise Unreachable(_NO_ANSWER, "Try again later.", in_doubt=True) from None


def _build_frame(command: str, body: Mapping[str, Any], request_id: str = "") -> dict[str, Any]:
    return {"cmd": command, "headers": {"req_id": request_id or f"{command}_{secrets.token_hex(8)}"}, "body": body}


class Connection:
    def __init__(self, socket: JsonSocket, timeout: float) -> None:
        self._socket, self._timeout = socket, timeout
        # The frames that came while `call` waited for its answer.
        self.unread: list[dict[str, Any]] = []

    def post(self, command: str, body: Mapping[str, Any], request_id: str = "") -> str:
        self._socket.send(frame := _build_frame(command, body, request_id))
        return get_str(frame, "headers", "req_id")

    def call(self, command: str, body: Mapping[str, Any]) -> int:
        """Send a command, and return the error code of its answer."""
        request_id, deadline = self.post(command, body), time.monotonic() + self._timeout
        while (frame := self._socket.receive(deadline)) is not None:
            if get_str(frame, "headers", "req_id") == request_id:
                return read_error_code(frame)
            self.unread.append(frame)
        raise Unreachable(_NO_ANSWER, "Try again later.", in_doubt=True)

    def reply(self, frame: Mapping[str, Any], text: str) -> None:
        stream = {"id": secrets.token_hex(8), "finish": True, "content": text}
        self.post("aibot_respond_msg", {"msgtype": "stream", "stream": stream}, get_str(frame, "headers", "req_id"))

    def listen(self, deadline: float) -> Iterator[dict[str, Any]]:
        """Yield each frame until the deadline, or until WeCom closes the connection."""
        yield from self.unread
        while (now := time.monotonic()) < deadline:
            ping_at = min(now + _PING_SECONDS, deadline)
            while (frame := self._socket.receive(ping_at)) is not None:
                yield frame
            if time.monotonic() < ping_at:
                return
            self.post("ping", {})


@contextmanager
def subscribe(http: Http, values: ChannelValues) -> Iterator[Connection]:
    with http.open_websocket(_URL) as socket:
        connection = Connection(socket, http.timeout)
        try:
            code = connection.call("aibot_subscribe", {"bot_id": values["botId"], "secret": values["secret"]})
        except Unreachable as failure:
            # No message has been sent yet, so another attempt cannot repeat one.
            failure.in_doubt = False
            raise
        if code:
            remedy = "Check on the smart robot's page that it is in API mode, with a long connection."
            raise ProviderFailure(f"WeCom refused the bot's connection (error {str(code)[:12]}).", remedy)
        yield connection
