"""Asks a model provider for its models, and whether it takes a key."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

from portside.errors import BadInput, ProviderFailure, Rejected
from portside.models import APIS, Provider
from portside.net import Http, Reply
from portside.redact import quoted, remember

_NOT_FOR_CHAT = re.compile(r"embed|whisper|tts|dall-e|moderation|transcribe|rerank|realtime|gpt-image|sora")
_MOST_PAGES = 20
_LONGEST_ID = 256
# A hosted model may queue a question, and a local one may have to be loaded.
_CHAT_TIMEOUTS = 4
# A 403 is also for a country, an address or a project, and those say nothing of the key.
_OF_THE_KEY = re.compile(
    r"authorization failed|unregistered caller|not authenticated|reported as leaked|api.?key (is )?(not valid|invalid)"
    r"|(invalid|incorrect|missing|wrong|expired) (\w+ )?(api.?key|(access|bearer|auth\w*) token|credential)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Probe:
    http: Http
    provider: Provider
    url: str
    key: str = field(repr=False)

    def models(self) -> list[str]:
        """The chat models. Empty for a server that keeps no list, and for a key that may not read it."""
        api = APIS[self.provider.api]
        if self.provider.key_path:
            about = self._expect(self._send("GET", self.provider.key_path), "data")["data"]
            if isinstance(about, dict) and about.get("is_management_key") is True:
                raise Rejected(f"That {self._name} key manages other keys, and cannot call a model.", self._new_key)
        entries: list[Any] = []
        cursor = ""
        for _ in range(_MOST_PAGES):
            reply = self._send("GET", api.list_path + cursor)
            if (reply.status in (404, 405, 501) and not self.provider.url) or _lacks_scope(reply):
                return []
            page = self._expect(reply, api.list_key)
            entries += page[api.list_key] if isinstance(page[api.list_key], list) else []
            # Only a path with a query pages: a copy of another API may borrow the keys and not the parameters.
            if "?" not in api.list_path or not (cursor := _next_page(page)):
                break
        names = [
            entry[api.id_key].removeprefix("models/")
            for entry in entries
            if isinstance(entry, dict)
            and isinstance(entry.get(api.id_key), str)
            and "generateContent" in str(entry.get("supportedGenerationMethods", "generateContent"))
        ]
        usable = (name for name in dict.fromkeys(names) if 0 < len(name) <= _LONGEST_ID and name.isprintable())
        return [name for name in usable if not _NOT_FOR_CHAT.search(name)]

    def listing_proves_key(self, listed: list[str]) -> bool:
        if self._is_public_host:
            return False
        if self.provider.key_path:
            return True
        path = APIS[self.provider.api].list_path
        if not self.provider.public_list:
            return bool(listed) or not _lacks_scope(self._send("GET", path))
        return bool(listed) and (not self.key or self._send("GET", path, key="").status in (401, 403))

    def prove_key(self, model: str, listed: list[str]) -> None:
        """Finish the proof where `models` would have passed with any key. It costs a few tokens at most."""
        if self.listing_proves_key(listed):
            return
        api, timeout = APIS[self.provider.api], self.http.timeout * _CHAT_TIMEOUTS
        reply = self._send("POST", api.chat_path, json={"model": model, **api.question}, timeout=timeout)
        if reply.status in (404, 410) and self._is_hosted:
            # NVIDIA lists every model, and serves each account only some.
            raise BadInput(f"{self._name} does not serve {model} to this account.", "Choose another with --model.")
        if reply.status == 404:
            raise BadInput(
                f"{self.url} has no model {model}, or no OpenAI-compatible API.",
                "Check the model's id, and the address, which usually ends in /v1.",
            )
        # A complaint about the question comes only after the key was accepted.
        if not (reply.status in (400, 422) and reply.is_json) or _OF_THE_KEY.search(_words(reply)):
            self._expect(reply, api.answer_key)

    @property
    def _is_hosted(self) -> bool:
        return (self.provider.needs_key and self.url == self.provider.url) or self._is_public_host

    @property
    def _is_public_host(self) -> bool:
        return urlsplit(self.url).hostname == self.provider.public_host

    @property
    def _name(self) -> str:
        return self.provider.name if self.provider.url else self.url

    @property
    def _new_key(self) -> str:
        return f"Make an ordinary one at {self.provider.key_page}." if self.provider.key_page else "Check the key."

    def _send(self, method: str, path: str, key: str | None = None, **options: Any) -> Reply:
        api = APIS[self.provider.api]
        key = self.key if key is None else key
        headers = api.headers | ({api.header: api.scheme + key} if key else {})
        return self.http.request(method, self.url + path, headers=headers, **options)

    def _expect(self, reply: Reply, key: str) -> dict[str, Any]:
        document = reply.json()
        if reply.status == 200 and key in document:
            return document
        if 400 <= reply.status < 500 and reply.status != 429 and (refusal := self._refusal(reply)):
            raise refusal
        raise reply.unexpected(self._name)

    def _refusal(self, reply: Reply) -> ProviderFailure | None:
        """None for what is not from the provider, such as a firewall's page."""
        words = _words(reply)
        if _lacks_scope(reply):
            return Rejected(f"That {self._name} key is not permitted to call models.", self._new_key)
        if "anthropic-workspace-id" in words:
            remedy = f"Make one that belongs to a single workspace, at {self.provider.key_page}."
            return Rejected(f"That {self._name} key names no workspace, so the agent cannot use it.", remedy)
        if self._blames_key(reply, words):
            remedy = f"Copy it again from {self.provider.key_page}." if self.provider.key_page else "Check the key."
            return Rejected(f"{self._name} {'rejected the model key' if self.key else 'wants a key'}.", remedy)
        if not words:
            return None
        remember(self.key)
        return ProviderFailure(
            f"{self._name} refused the call (HTTP {reply.status}): {quoted(words)}",
            "Check the account's plan and settings, and that the provider serves this network and country.",
        )

    def _blames_key(self, reply: Reply, words: str) -> bool:
        if b"API_KEY_INVALID" in reply.body or _OF_THE_KEY.search(words):
            return True
        if not self.key:
            return reply.status == 401 or (reply.status == 403 and reply.is_json)
        # The web server in front of one's own model may answer with a page. OpenAI's 401 is also for an address.
        return reply.status == 401 and (bool(words) or not self._is_hosted) and not re.search(r"\bIP\b", words)


def _words(reply: Reply) -> str:
    """A refusal's reason, wherever the formats put it."""
    document = reply.json()
    error = document.get("error")
    places = (error.get("message") if isinstance(error, dict) else error, *map(document.get, ("detail", "title")))
    return next((each for each in places if each and isinstance(each, str)), "")


def _lacks_scope(reply: Reply) -> bool:
    """A restricted OpenAI key. One that may call models often may not list them."""
    return reply.status in (401, 403) and "Missing scopes" in _words(reply)


def _next_page(page: dict[str, Any]) -> str:
    if page.get("has_more") and page.get("last_id"):
        return f"&after_id={quote(str(page['last_id']))}"
    return f"&pageToken={quote(str(page['nextPageToken']))}" if page.get("nextPageToken") else ""
