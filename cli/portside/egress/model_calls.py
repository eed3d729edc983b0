"""Records how each chat call to a model ended. Only the status and the cause's name are kept, never any text."""

import re

from portside.domain.model_faults import CAUSES, ModelFault, classify, extract_error
from portside.egress.enforcer import ProxiedCall
from portside.egress.hosts import Endpoint

# Agents also list models, probe for other servers' paths and make embeddings. Those calls are not recorded.
_CHAT_PATH = re.compile(r"(/chat/completions|/responses|/v1/messages|/api/chat|:(streamG|g)enerateContent)$")
# A stream's last event can repeat the whole system prompt and every tool.
_TAIL_BYTES = 256 << 10
_MEDIA = re.compile(rb';base64,|"images"')
_PROMPT_TOKENS = re.compile(rb'"(?:prompt_tokens|prompt_eval_count)": ?(\d{1,9})')
# Prose and JSON run to about four bytes a token.
_MAX_BYTES_PER_TOKEN = 5
# Ollama keeps a few tokens from the start of a prompt, on top of the part that fits.
_KEPT_TOKENS = 8
_MIN_WINDOW = 2048
# An agent's turn is larger than this, and a side call, such as for a title, is smaller.
_TURN_BYTES = 16 << 10


class ModelCallTap:
    """Watches one call, and does nothing unless it is a chat call to a model."""

    def __init__(self, call: ProxiedCall, method: str, path: str) -> None:
        enforcer = call.enforcer
        self._events, self._endpoint, self._sandbox = enforcer.events, call.endpoint, enforcer.policy.sandbox
        servers = enforcer.policy.model_servers if method == "POST" and _CHAT_PATH.search(path) else ()
        self.server = next((server for server in servers if Endpoint(server.host, server.port) == call.endpoint), None)
        self._request_bytes, self._has_media, self._request_tail = 0, False, b""
        self._reply = bytearray()

    def feed_request(self, chunk: bytes) -> None:
        self._request_bytes += len(chunk)
        if self.server and self.server.truncates_prompts:
            text = self._request_tail + chunk
            self._has_media, self._request_tail = self._has_media or bool(_MEDIA.search(text)), text[-8:]

    def feed_reply(self, chunk: bytes) -> None:
        if self.server:
            self._reply += chunk
            del self._reply[:-_TAIL_BYTES]

    def finish(self, status: int) -> None:
        if self.server is None:
            return
        error = extract_error(bytes(self._reply)) if status == 200 else bytes(self._reply)
        fault: ModelFault | None = classify(status, error) if error or status != 200 else None
        if fault == "unknown-model" and self.server.model.encode() not in error:
            # An agent may try a smaller model for a title, and do without it. That counts only if it repeats.
            fault = "failing"
        if fault is None and self.server.truncates_prompts and self._was_truncated():
            fault = "prompt-cut"
        if fault is None:
            # A side call fits in any window, so its success does not clear a `prompt-cut` fault.
            owner, keep = self.server.owner, "" if self._request_bytes > _TURN_BYTES else "prompt-cut"
            self._events.forget(lambda event: (event.kind, event.owner) == ("chat", owner) and event.detail != keep)
            return
        self._events.record("chat", self._endpoint, self.server.owner, status=status, detail=fault)
        remedy = f"See `portside doctor {self._sandbox}`."
        self._events.log(f"A chat call to {self._endpoint} failed (HTTP {status}): {CAUSES[fault]}. {remedy}")

    def _was_truncated(self) -> bool:
        """Return True if the reply's token count is about a power of two, and too low for the request's size.

        Ollama cuts a prompt to its window, by default a power of two, or to half of it, and counts only what is left.
        """
        counts = _PROMPT_TOKENS.findall(self._reply)
        tokens = int(counts[-1]) if counts else 0
        at_limit = tokens >= _MIN_WINDOW and tokens - (1 << tokens.bit_length() - 1) <= _KEPT_TOKENS
        return at_limit and not self._has_media and self._request_bytes > tokens * _MAX_BYTES_PER_TOKEN
