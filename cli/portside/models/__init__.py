"""The model providers, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from portside.errors import UsageError

KEY_VARIABLE = "PORTSIDE_MODEL_KEY"
COMPATIBLE = "compatible"
OLLAMA = "ollama"
PROBE_MESSAGES = [{"role": "user", "content": "Say OK."}]
# The output limit of a chat call that only proves a model. OpenAI's Responses API takes no less.
PROBE_TOKENS = 16


@dataclass(frozen=True)
class ModelApi:
    """A wire format: where its key goes, where its models are listed, and how one is asked a question."""

    header: str
    scheme: str
    list_path: str
    list_key: str
    id_key: str
    headers: dict[str, str] = field(default_factory=dict)
    # The cheapest chat call, and a key of its answer. The body names the model, unless the path does.
    chat_path: str = "/chat/completions"
    chat_body: Mapping[str, object] = field(
        default_factory=lambda: {"messages": PROBE_MESSAGES, "max_tokens": PROBE_TOKENS}
    )
    reply_key: str = "choices"


_OPENAI = ModelApi("Authorization", "Bearer ", "/models", "data", "id")
APIS = {
    "openai-chat": _OPENAI,
    "openai-responses": replace(
        _OPENAI,
        chat_path="/responses",
        chat_body={"input": PROBE_MESSAGES, "max_output_tokens": PROBE_TOKENS, "store": False},
        reply_key="output",
    ),
    "anthropic": ModelApi(
        "x-api-key",
        "",
        "/v1/models?limit=1000",
        "data",
        "id",
        {"anthropic-version": "2023-06-01"},
        chat_path="/v1/messages",
        reply_key="content",
    ),
    "gemini": ModelApi(
        "x-goog-api-key",
        "",
        "/models?pageSize=1000",
        "models",
        "name",
        chat_path="/models/{model}:generateContent",
        chat_body={
            "contents": [{"role": "user", "parts": [{"text": "Say OK."}]}],
            "generationConfig": {"maxOutputTokens": PROBE_TOKENS},
        },
        # A model that spends all its tokens on thinking may send no candidate.
        reply_key="usageMetadata",
    ),
    "ollama": ModelApi("Authorization", "Bearer ", "/api/tags", "models", "name", chat_path="/v1/chat/completions"),
}
# Azure takes a key in this header, with no scheme.
AZURE_HEADER = "api-key"


@dataclass(frozen=True)
class ModelProvider:
    id: str
    name: str
    api: str
    # Empty where the user has to give it.
    url: str
    key_variable: str
    # Where a key is made. Empty where a key is optional.
    key_page: str = ""
    key_pattern: str = ""
    # Offered first, where the provider lists them.
    suggested: tuple[str, ...] = ()
    # What proves a key where the list of models is public: a path to get, or else a one-token chat.
    public_list: bool = False
    key_path: str = ""
    # The one host at which the list is public, for a provider that people also run themselves.
    public_host: str = ""
    # Where an account is funded.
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
    found = PROVIDERS.get(provider_id.strip().lower())
    if found is None:
        raise UsageError("Portside has no model provider of that name.", f"Use one of: {', '.join(PROVIDERS)}.")
    return found
