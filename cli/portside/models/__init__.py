"""The model APIs, as data. `providers` has the providers, and the other modules ask a server what it offers.

A model's facts are its context window, output limit, abilities and price. A hosted model runs at a public provider.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from portside.domain.model import ModelChoice
from portside.errors import UsageError
from portside.models.provider import ModelProvider as ModelProvider
from portside.models.providers import COMPATIBLE as COMPATIBLE
from portside.models.providers import OLLAMA as OLLAMA
from portside.models.providers import PROVIDERS as PROVIDERS

PROBE_MESSAGES = [{"role": "user", "content": "Say OK."}]
# The output limit of a chat call that only verifies a model. OpenAI's Responses API accepts no less.
PROBE_TOKENS = 16
_CHAT_BODY = {"messages": PROBE_MESSAGES, "max_tokens": PROBE_TOKENS}


@dataclass(frozen=True)
class ModelApi:
    """A wire format: where the key goes, how models are listed, and how to chat. The defaults are OpenAI's."""

    header: str = "Authorization"
    scheme: str = "Bearer "
    list_path: str = "/models"
    list_key: str = "data"
    id_key: str = "id"
    headers: dict[str, str] = field(default_factory=dict)
    # The cheapest chat call, and a key of its answer. The body names the model, unless the path does.
    chat_path: str = "/chat/completions"
    chat_body: Mapping[str, object] = field(default_factory=_CHAT_BODY.copy)
    reply_key: str = "choices"
    # Whether it only streams. The answer is then the stream's last event.
    streams: bool = False


APIS = {
    "openai-chat": ModelApi(),
    "openai-responses": ModelApi(
        chat_path="/responses",
        chat_body={"input": PROBE_MESSAGES, "max_output_tokens": PROBE_TOKENS, "store": False},
        reply_key="output",
    ),
    # The Responses API as a subscription gets it: it needs instructions, and takes no output limit.
    "chatgpt-responses": ModelApi(
        list_path="/models?client_version=1.0.0",
        list_key="models",
        id_key="slug",
        chat_path="/responses",
        chat_body={"instructions": "Be brief.", "input": PROBE_MESSAGES, "store": False, "stream": True},
        reply_key="response",
        streams=True,
    ),
    "anthropic": ModelApi(
        header="x-api-key",
        scheme="",
        list_path="/v1/models?limit=1000",
        headers={"anthropic-version": "2023-06-01"},
        chat_path="/v1/messages",
        reply_key="content",
    ),
    "gemini": ModelApi(
        header="x-goog-api-key",
        scheme="",
        list_path="/models?pageSize=1000",
        list_key="models",
        id_key="name",
        chat_path="/models/{model}:generateContent",
        chat_body={
            "contents": [{"role": "user", "parts": [{"text": "Say OK."}]}],
            "generationConfig": {"maxOutputTokens": PROBE_TOKENS},
        },
        # A model that spends all its tokens on thinking may send no candidate.
        reply_key="usageMetadata",
    ),
    "ollama": ModelApi(list_path="/api/tags", list_key="models", id_key="name", chat_path="/v1/chat/completions"),
}
# Azure takes a key in this header, with no scheme.
AZURE_HEADER = "api-key"


def get_provider(provider_id: str) -> ModelProvider:
    if provider := PROVIDERS.get(provider_id.strip().lower()):
        return provider
    import difflib

    close = difflib.get_close_matches(provider_id.lower(), PROVIDERS, 1, 0.8)
    remedy = f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(PROVIDERS)}."
    raise UsageError("Portside has no model provider of that name.", remedy)


def get_url(choice: ModelChoice) -> str:
    return choice.url or get_provider(choice.provider).url


def is_hosted(choice: ModelChoice) -> bool:
    return get_provider(choice.provider).needs_key and not choice.url


def is_chosen(choice: ModelChoice) -> bool:
    return bool(choice.model and get_url(choice))
