"""Reads the model's name and the token counts from a request or a reply, in every dialect.

A count is taken only from its own place in the reply, so text or tool arguments that look like one are ignored.
"""

import re

from portside.egress.json_pick import END, JsonPaths, JsonPicker
from portside.journal.usage import Tokens

# Where a `usage` object can be: in Chat Completions, Responses, Anthropic's Messages, and at Groq and Moonshot.
_USAGE_PARENTS = ("usage", "response.usage", "message.usage", "x_groq.usage", "choices.usage")
_USAGE_KEYS = {
    "prompt_tokens": "prompt",
    "input_tokens": "input",
    "completion_tokens": "output",
    "output_tokens": "output",
    "total_tokens": "total",
    "prompt_tokens_details.cached_tokens": "read",
    "input_tokens_details.cached_tokens": "read",
    "input_token_details.cached_tokens": "read",
    "prompt_cache_hit_tokens": "read",
    "cached_tokens": "read",
    "prompt_tokens_details.cache_write_tokens": "written",
    "input_tokens_details.cache_write_tokens": "written",
    # Anthropic's `input_tokens` leaves these two out.
    "cache_read_input_tokens": "read_apart",
    "cache_creation_input_tokens": "written_apart",
}
_COUNTS = {f"{parent}.{key}": count for parent in _USAGE_PARENTS for key, count in _USAGE_KEYS.items()} | {
    "usagemetadata.prompttokencount": "prompt",
    "usagemetadata.tooluseprompttokencount": "tool_input",
    "usagemetadata.cachedcontenttokencount": "read",
    "usagemetadata.candidatestokencount": "output",
    "usagemetadata.responsetokencount": "output",
    "usagemetadata.thoughtstokencount": "thoughts",
    "usagemetadata.totaltokencount": "total",
    "prompt_eval_count": "prompt",
    "eval_count": "output",
}
_MODELS = ("model", "response.model", "message.model", "session.model", "modelversion")
_GENERATED = {
    *(f"choices.delta.{key}" for key in ("content", "reasoning", "reasoning_content", "tool_calls.function.arguments")),
    *("choices.text", "delta", "delta.text", "delta.thinking", "delta.partial_json"),
    *("message.content", "message.thinking", "response"),
}
_REPLY_PATHS = JsonPaths((*_COUNTS, *_MODELS, *_GENERATED, "type", "done", "done_reason", "candidates.finishreason"))
_REQUEST_PATHS = JsonPaths(("model", "models", "stream", "stream_options", "stream_options.include_usage", "type"))
_LAST_EVENT = re.compile(rb'"(message_stop|response\.(completed|incomplete|failed|done))"')
# The name is stored and printed, and the agent chooses it.
_MODEL_NAME = re.compile(r"[\w@][\w./:@+-]{0,127}", re.ASCII)
_BYTES_PER_TOKEN = 4
_BLOCK_BYTES = 1 << 10
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{%d}" % _BLOCK_BYTES)


def check_name(name: str) -> str:
    """Return a model's name, or an empty string if it cannot be one."""
    return name if _MODEL_NAME.fullmatch(name) else ""


def _parse_name(value: bytes) -> str:
    return check_name(value[1:-1].replace(b"\\/", b"/").decode("latin-1")) if value.startswith(b'"') else ""


class RequestReader:
    def __init__(self) -> None:
        self._picker = JsonPicker(_REQUEST_PATHS)
        self._model, self._names, self._text_bytes = "", 0, 0
        self.type = b""
        self.streams = self.asks_for_usage = False

    def feed(self, chunk: bytes) -> None:
        # A picture has far fewer tokens than its bytes suggest.
        blocks = sum(1 for at in range(0, len(chunk), _BLOCK_BYTES) if _BASE64.match(chunk, at))
        self._text_bytes += len(chunk) - blocks * _BLOCK_BYTES
        for name, value in self._picker.feed(chunk):
            if name in ("model", "models"):
                self._model, self._names = _parse_name(value), self._names + 1
            elif name == "stream":
                self.streams = value != b"false"
            elif name == "stream_options":
                self.asks_for_usage = False
            elif name == "stream_options.include_usage":
                self.asks_for_usage = value == b"true"
            elif name == "type":
                self.type = value[:64]

    @property
    def model(self) -> str:
        """The model, unless the request names several. Only the reply can then say which one answered."""
        return self._model if self._names == 1 else ""

    def estimate_tokens(self) -> int:
        return self._text_bytes // _BYTES_PER_TOKEN


class ReplyReader:
    def __init__(self) -> None:
        self._picker = JsonPicker(_REPLY_PATHS)
        self._counts: dict[str, int] = {}
        self._pieces = self._text_bytes = 0
        self._is_last = False
        self.model = ""
        # Whether a response of the Responses API has begun, and whether the provider sent its last event or an error.
        self.has_begun = self.has_ended = self.has_failed = False
        # Whether Ollama only loaded or unloaded the model.
        self.is_load = False

    def feed(self, chunk: bytes) -> None:
        for name, value in self._picker.feed(chunk):
            if name == END:
                self.has_ended = self._is_last
            elif name in _COUNTS:
                # A stream's counts are running totals. Its last event may have 0 for one that came earlier.
                if value.isdigit() and len(value) < 13 and int(value):
                    self._counts[_COUNTS[name]] = int(value)
            elif name in _GENERATED:
                if value.startswith(b'"') and len(value) > 2:
                    self._pieces, self._text_bytes = self._pieces + 1, self._text_bytes + len(value) - 2
            elif name in _MODELS:
                self.model = self.model or _parse_name(value)
            else:
                self._note_progress(name, value)

    def _note_progress(self, name: str, value: bytes) -> None:
        if name == "type":
            self.has_begun = self.has_begun or value.startswith(b'"response.')
            self.has_failed = self.has_failed or value == b'"error"'
            self._is_last = self._is_last or bool(_LAST_EVENT.fullmatch(value))
        elif name == "done_reason":
            self.is_load = value in (b'"load"', b'"unload"')
        else:
            self._is_last = self._is_last or value != b"false"

    @property
    def tokens(self) -> Tokens:
        def get(name: str) -> int:
            return self._counts.get(name, 0)

        prompt = (get("prompt") or get("input") + get("read_apart") + get("written_apart")) + get("tool_input")
        output = get("output") + get("thoughts")
        # Some give only a total for embeddings. xAI and Gemini's compatible API have reasoning only in the total.
        prompt = prompt or max(get("total") - output, 0)
        output = max(output, get("total") - prompt)
        return Tokens(prompt, output, get("read") or get("read_apart"), get("written") or get("written_apart"))

    def estimate_tokens(self) -> int:
        return max(self._pieces, self._text_bytes // _BYTES_PER_TOKEN)
