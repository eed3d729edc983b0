"""Counts the tokens of one call to a model's host, from the provider's own reply.

Every POST and WebSocket is read, whatever its path or model. A call that may have been billed and gave no count is
recorded as uncounted, with an estimate for the budget.
"""

import re
from collections import deque
from urllib.parse import parse_qs

from portside.egress.enforcer import ProxiedCall
from portside.egress.policy import ModelServer
from portside.egress.usage_fields import ReplyReader, RequestReader, check_name
from portside.egress.usage_ledger import find_listed, get_ledger
from portside.journal.usage import Tokens
from portside.parsing.hosts import Endpoint

# After the agent hangs up, the reply is read for this long, since its last event has the count. Any longer would keep
# a model working that the person has told to stop.
GRACE_SECONDS = 1.0
_PLAIN_PATH = re.compile(r"(/\w[\w.:-]*)+", re.ASCII)
_FREE_PATH = re.compile(
    r"(/(count_tokens|input_tokens|(de)?tokenize|apply-template|moderations|files|cancel|api/show)|:countTokens)$"
)
# A server with no key may share its address with another service.
_MODEL_PATH = re.compile(r"chat|complet|respons|messages|generat|embed|rerank|infill|audio|images|realtime", re.I)
_MODEL_IN_PATH = re.compile(r"/models/(.+):\w+$|/deployments/([^/]+)/")
_OPAQUE_REPLY = re.compile(r"(audio|image|video)/")
# The estimate for a call whose size says nothing of its cost, such as one for a picture or a batch.
_MEDIA_TOKENS = Tokens(1000, 4000)
# A minute of the thinnest Opus has 45 kB. At the price assumed for input, this rate covers the $0.006 that OpenAI asks.
_RECORDED_BYTES_PER_TOKEN = 100
_TRANSCRIPTION_PATH = re.compile(r"/audio/(transcriptions|translations)$")
_TEXT_PATH = re.compile(r"chat|complet|respons|messages|generateContent|api/generate|embed", re.I)
_MAX_WAITING = 16


def find_metered_servers(call: ProxiedCall, path: str) -> list[ModelServer]:
    """Return the sandbox's models at the endpoint that would bill this call. Empty if it is no model call."""
    policy = call.enforcer.policy
    here = [each for each in policy.model_servers if Endpoint(each.host, each.port) == call.endpoint]
    # Providers can share a host, and then the key tells them apart.
    keyed = [each for each in here if each.owner in call.owners]
    return keyed or (here if here and _MODEL_PATH.search(path) else [])


class UsageMeter:
    """Watches one HTTP call, and does nothing unless it is a POST to a model's host."""

    def __init__(self, call: ProxiedCall, method: str, path: str) -> None:
        self._call, self._path = call, path
        self.servers = find_metered_servers(call, path) if method == "POST" else []
        self.is_free = bool(self.servers and _FREE_PATH.search(path) and _PLAIN_PATH.fullmatch(path))
        self.request, self._reply = RequestReader(), ReplyReader()
        self._reads_reply = self._is_billed = self._has_ended = self._has_reply = False
        self._request_bytes = 0

    def feed_request(self, chunk: bytes) -> None:
        if self.servers:
            self._request_bytes += len(chunk)
            self.request.feed(chunk)

    def set_sent(self, is_sent: bool) -> None:
        """Say whether the provider has the request. It bills a call that the agent abandons before the reply."""
        self._is_billed = is_sent and bool(self.servers)

    def begin_reply(self, status: int, content_type: str) -> None:
        self.set_sent(200 <= status < 300)
        # A transcript in plain text is the speaker's own words.
        is_transcript = "/audio/" in self._path and not content_type.endswith(("json", "event-stream"))
        self._reads_reply = self._is_billed and not (is_transcript or _OPAQUE_REPLY.match(content_type))
        self._has_reply = True

    def feed_reply(self, chunk: bytes, *, last: bool = False) -> None:
        if self._reads_reply:
            self._reply.feed(chunk)
            self._has_ended = last or self._has_ended or self._reply.has_ended or chunk.endswith(b"data: [DONE]\n\n")

    @property
    def awaits_count(self) -> bool:
        return self._reads_reply and not self._has_ended

    @property
    def is_counted(self) -> bool:
        return self._has_ended and any(self._reply.tokens) and not self._reply.has_failed

    @property
    def model(self) -> str:
        """The model that the request asks for, once it has been read. Empty if it does not say."""
        found = _MODEL_IN_PATH.search(self._path)
        if not found:
            return self.request.model
        name = check_name(found[1] or found[2])
        # At Azure the path names a deployment, which the owner may have listed by its model's name.
        return name if found[1] or find_listed(self.servers, name) else self.request.model

    def finish(self) -> None:
        tokens = self._reply.tokens
        if not self._is_billed or ((self.is_free or self._reply.is_load) and not any(tokens)):
            return
        guess = None if self.is_counted else self._estimate_tokens()
        # Until a provider has accepted a name, it is only the agent's text.
        asked = self.model if self._has_reply or find_listed(self.servers, self.model) else ""
        enforcer = self._call.enforcer
        get_ledger(enforcer).record(enforcer, self.servers, asked or self._reply.model, tokens, guess)

    def _estimate_tokens(self) -> Tokens:
        if _TEXT_PATH.search(self._path):
            return _estimate(self.request.estimate_tokens(), self._reply)
        if _TRANSCRIPTION_PATH.search(self._path) and _PLAIN_PATH.fullmatch(self._path):
            # With some output, the ledger does not price the call as a cheap embedding.
            return Tokens(self._request_bytes // _RECORDED_BYTES_PER_TOKEN, 1)
        return _MEDIA_TOKENS


class SocketMeter:
    """Watches one WebSocket to a model's host, on which each response is a call."""

    def __init__(self, call: ProxiedCall, servers: list[ModelServer], target: str) -> None:
        self._enforcer, self.servers = call.enforcer, servers
        self._model = check_name(parse_qs(target.partition("?")[2]).get("model", [""])[0])
        # The model and the estimated input of each request that has no answer yet.
        self._waiting: deque[tuple[str, int]] = deque(maxlen=_MAX_WAITING)
        self._reply = ReplyReader()
        self._has_sent = self._has_answer = False

    def feed_request(self, message: bytes) -> None:
        request = RequestReader()
        request.feed(message)
        self._has_sent = True
        if request.type == b'"response.create"':
            self._waiting.append((request.model, request.estimate_tokens()))

    def feed_reply(self, message: bytes) -> None:
        reply = self._reply
        reply.feed(message)
        if reply.has_ended or any(reply.tokens):
            self._record(is_counted=any(reply.tokens))
        elif reply.has_failed and not reply.has_begun:
            # The provider refused the request.
            self._take_request()

    @property
    def awaits_count(self) -> bool:
        return bool(self._waiting) or self._reply.has_begun

    def finish(self) -> None:
        # A socket that never gave a count may speak a protocol that has none.
        while self.awaits_count or (self._has_sent and not self._has_answer):
            self._record(is_counted=False)

    def _take_request(self) -> tuple[str, int]:
        self._reply, self._has_answer = ReplyReader(), True
        return self._waiting.popleft() if self._waiting else ("", _MEDIA_TOKENS.input)

    def _record(self, *, is_counted: bool) -> None:
        reply = self._reply
        asked, size = self._take_request()
        model, guess = reply.model or asked or self._model, None if is_counted else _estimate(size, reply)
        get_ledger(self._enforcer).record(self._enforcer, self.servers, model, reply.tokens, guess)


def _estimate(request_tokens: int, reply: ReplyReader) -> Tokens:
    return Tokens(reply.tokens.input or request_tokens, reply.estimate_tokens())
