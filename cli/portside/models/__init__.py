"""The model providers and their APIs, as data. The modules here ask a model's server what it offers.

A model's facts are its context window, output limit, abilities and price. A hosted model runs at a public provider.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from portside.domain.model import ModelChoice
from portside.errors import UsageError

COMPATIBLE = "compatible"
OLLAMA = "ollama"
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


APIS = {
    "openai-chat": ModelApi(),
    "openai-responses": ModelApi(
        chat_path="/responses",
        chat_body={"input": PROBE_MESSAGES, "max_output_tokens": PROBE_TOKENS, "store": False},
        reply_key="output",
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


@dataclass(frozen=True)
class ModelProvider:
    id: str
    name: str
    api: str
    # The base URL. Empty if the user has to give one.
    url: str
    key_variable: str
    # The page on which a key is made. Empty if a key is optional.
    key_page: str = ""
    key_pattern: str = ""
    # The models to offer first, if the provider lists them.
    suggested: tuple[str, ...] = ()
    # Whether anyone may list the models. A GET of `key_path` then verifies the key, or else a tiny chat call does.
    public_list: bool = False
    key_path: str = ""
    # The one host at which the list is public, for a provider that people also run themselves.
    public_host: str = ""
    billing_page: str = ""
    # Whether the agents' own catalogues cover its models, also those that are newer than any list.
    in_catalogues: bool = False

    @property
    def needs_key(self) -> bool:
        return bool(self.key_page)

    @property
    def credit_remedy(self) -> str:
        return f"Add credit or raise the limit at {self.billing_page or 'the provider'}."


PROVIDERS = {
    provider.id: provider
    for provider in (
        ModelProvider(
            "openai",
            "OpenAI",
            "openai-responses",
            "https://api.openai.com/v1",
            "OPENAI_API_KEY",
            "https://platform.openai.com/api-keys",
            r"sk-(?:proj|svcacct|admin)-",
            ("gpt-5.4-mini", "gpt-5-mini"),
            billing_page="https://platform.openai.com/settings/organization/billing",
            in_catalogues=True,
        ),
        ModelProvider(
            "anthropic",
            "Anthropic",
            "anthropic",
            "https://api.anthropic.com",
            "ANTHROPIC_API_KEY",
            "https://console.anthropic.com/settings/keys",
            r"sk-ant-",
            ("claude-sonnet-5", "claude-sonnet-4-6"),
            billing_page="https://console.anthropic.com/settings/billing",
            in_catalogues=True,
        ),
        ModelProvider(
            "nvidia",
            "NVIDIA",
            "openai-chat",
            "https://integrate.api.nvidia.com/v1",
            "NVIDIA_API_KEY",
            "https://build.nvidia.com/settings/api-keys",
            r"nvapi-",
            ("nvidia/nemotron-3-super-120b-a12b",),
            public_list=True,
        ),
        ModelProvider(
            "openrouter",
            "OpenRouter",
            "openai-chat",
            "https://openrouter.ai/api/v1",
            "OPENROUTER_API_KEY",
            "https://openrouter.ai/settings/keys",
            r"sk-or-",
            ("openrouter/auto",),
            public_list=True,
            key_path="/key",
            billing_page="https://openrouter.ai/settings/credits",
        ),
        ModelProvider(
            "gemini",
            "Gemini",
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta",
            "GEMINI_API_KEY",
            "https://aistudio.google.com/apikey",
            r"(?:AIza|AQ\.)[A-Za-z0-9_-]{30}",
            ("gemini-flash-latest", "gemini-2.5-flash"),
            billing_page="https://aistudio.google.com/billing",
            in_catalogues=True,
        ),
        ModelProvider(OLLAMA, "Ollama", "ollama", "http://127.0.0.1:11434", "OLLAMA_API_KEY", public_host="ollama.com"),
        ModelProvider(
            COMPATIBLE, "OpenAI-compatible server", "openai-chat", "", "COMPATIBLE_API_KEY", public_list=True
        ),
    )
}


def get_provider(provider_id: str) -> ModelProvider:
    if provider := PROVIDERS.get(provider_id.strip().lower()):
        return provider
    raise UsageError("Portside has no model provider of that name.", f"Use one of: {', '.join(PROVIDERS)}.")


def get_url(choice: ModelChoice) -> str:
    return choice.url or get_provider(choice.provider).url


def is_hosted(choice: ModelChoice) -> bool:
    return get_provider(choice.provider).needs_key and not choice.url


def is_chosen(choice: ModelChoice) -> bool:
    return bool(choice.model and get_url(choice))
