"""Asks a model provider for its models, and whether it takes a key."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from portside.errors import BadInput, Rejected
from portside.models import APIS, Provider
from portside.net import Http, Reply

_NOT_FOR_CHAT = re.compile(r"embed|whisper|tts|dall-e|moderation|transcribe|rerank|realtime|gpt-image|sora")
_MOST_PAGES = 20


@dataclass(frozen=True)
class Probe:
    http: Http
    provider: Provider
    url: str
    key: str = field(repr=False)

    def models(self) -> list[str]:
        """The chat models. Empty for a server that keeps no list."""
        api = APIS[self.provider.api]
        if self.provider.key_path:
            self._expect(self._send("GET", self.provider.key_path), "data")
        entries: list[Any] = []
        cursor = ""
        for _ in range(_MOST_PAGES):
            reply = self._send("GET", api.list_path + cursor)
            if reply.status in (404, 405, 501) and not self.provider.url:
                return []
            page = self._expect(reply, api.list_key)
            entries += page[api.list_key] if isinstance(page[api.list_key], list) else []
            if not (cursor := _next_page(page)):
                break
        names = [
            str(entry[api.id_key]).removeprefix("models/")
            for entry in entries
            if isinstance(entry, dict)
            and api.id_key in entry
            and "generateContent" in str(entry.get("supportedGenerationMethods", "generateContent"))
        ]
        return [name for name in dict.fromkeys(names) if name.isprintable() and not _NOT_FOR_CHAT.search(name)]

    def listing_proves_key(self, listed: list[str]) -> bool:
        if not self.provider.public_list or self.provider.key_path:
            return True
        return bool(listed) and (not self.key or self._send("GET", "/models", key="").status in (401, 403))

    def prove_key(self, model: str, listed: list[str]) -> None:
        """Finish the proof where `models` would have passed with any key. It costs one token."""
        if self.listing_proves_key(listed):
            return
        question = {"model": model, "messages": [{"role": "user", "content": "ping"}], "max_tokens": 1}
        reply = self._send("POST", "/chat/completions", json=question)
        if reply.status == 404:
            raise BadInput(
                f"{self.url} has no model {model}, or no OpenAI-compatible API.",
                "Check the model's id, and the address, which usually ends in /v1.",
            )
        # A complaint about the question comes only after the key was accepted.
        if reply.status not in (400, 422):
            self._expect(reply, "choices")

    def _send(self, method: str, path: str, key: str | None = None, **options: Any) -> Reply:
        api = APIS[self.provider.api]
        key = self.key if key is None else key
        headers = api.headers | ({api.header: api.scheme + key} if key else {})
        return self.http.request(method, self.url + path, headers=headers, **options)

    def _expect(self, reply: Reply, key: str) -> dict[str, Any]:
        document = reply.json()
        if reply.status == 200 and key in document:
            return document
        # A 403 page that is not JSON comes from a firewall, not from the provider.
        if reply.status == 401 or (reply.status == 403 and document) or b"API_KEY_INVALID" in reply.body:
            name = self.provider.name if self.provider.url else self.url
            remedy = f"Copy it again from {self.provider.key_page}." if self.provider.key_page else "Check the key."
            raise Rejected(f"{name} rejected the model key." if self.key else f"{name} wants a key.", remedy)
        raise reply.unexpected(self.provider.name if self.provider.url else "the model server")


def _next_page(page: dict[str, Any]) -> str:
    if page.get("has_more") and page.get("last_id"):
        return f"&after_id={quote(str(page['last_id']))}"
    return f"&pageToken={quote(str(page['nextPageToken']))}" if page.get("nextPageToken") else ""
