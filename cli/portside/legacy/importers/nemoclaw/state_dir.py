"""The three files of one gateway: its registry, its last session and its credentials."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from portside.errors import Failure, UsageError
from portside.legacy.importers.base import ImportCandidate, ImportNote, UnusableItem
from portside.legacy.importers.nemoclaw.messaging import MessagingReader
from portside.legacy.importers.nemoclaw.model import read_model
from portside.legacy.importers.nemoclaw.values import to_dict, to_id, to_text
from portside.legacy.importers.reading import check_secret_count, read_json
from portside.legacy.importers.tool_keys import FoundKey, find_env_keys, import_keys
from portside.parsing.documents import ParseLimitError
from portside.plan.types import hash_text
from portside.redact import register_secret

REGISTRY = "sandboxes.json"
SESSION = "onboard-session.json"
CREDENTIALS = "credentials.json"
_MAX_ROWS = 100_000


class NemoClawStateDir:
    def __init__(self, registry: Path) -> None:
        self._registry, self._folder = registry, registry.parent
        self._faults: list[UnusableItem] = []
        self._credentials: dict[str, str] = {}
        self._hashes: dict[str, str] = {}
        self._tool_keys: list[FoundKey] = []
        self._used: set[str] = set()

    def read(self) -> Iterator[ImportCandidate | UnusableItem]:
        registry = self._load(self._registry, rows_key="sandboxes")
        session = self._load(self._folder / SESSION) or {}
        for key, raw in (self._load(self._folder / CREDENTIALS) or {}).items():
            if secret := to_text(raw).replace("\r", "").strip():
                # It also holds an allowlist, which is no secret.
                self._credentials[key] = secret if key.endswith("_IDS") else register_secret(secret)
        self._hashes = {name: hash_text(secret) for name, secret in self._credentials.items()}
        self._tool_keys = find_env_keys(self._credentials)
        yield from self._faults
        # Without the registry, there is no telling whether the session has a row.
        if registry is None:
            return
        if session and to_text(session.get("version")) != "1":
            yield UnusableItem(
                None, ImportNote("warning", f"{self._folder / SESSION} is of an unknown version, so it is not read.")
            )
            session = {}
        yield from self._read_sandboxes(to_dict(registry.get("sandboxes")), session)
        if unused := [key[:80] for key in self._credentials if key not in self._used]:
            left = f"{self._folder / CREDENTIALS} has {', '.join(unused)}, which no sandbox is recorded as using"
            yield UnusableItem(
                None, ImportNote("warning", f"{left}. That is left out; `portside channels add` connects a bot.")
            )

    def _load(self, path: Path, rows_key: str = "") -> dict[str, Any] | None:
        """Empty if it is absent, and None if it is damaged."""
        try:
            document = read_json(path) if os.path.lexists(path) else {}
            if not isinstance(document, dict) or (rows_key and not isinstance(document.get(rows_key), dict | None)):
                raise UsageError(f"{path} is not in NemoClaw's format.", "Mend it, or restore it from a backup.")
            if rows_key and len(to_dict(document.get(rows_key))) > _MAX_ROWS:
                raise ParseLimitError(f"{_MAX_ROWS:,} sandboxes").to_usage_error(path)
            if path.name == CREDENTIALS:
                check_secret_count(document, path)
        except Failure as failure:
            self._faults.append(UnusableItem(None, ImportNote("failed", failure.text)))
            return None
        return document

    def _read_sandboxes(
        self, rows: Mapping[str, Any], session: Mapping[str, Any]
    ) -> Iterator[ImportCandidate | UnusableItem]:
        own = to_text(session.get("sandboxName"))
        unfinished = bool(session) and session.get("status") != "complete"
        real = {key for key, row in rows.items() if not _is_reservation(row)}
        for key, row in rows.items():
            if not isinstance(row, dict):
                yield UnusableItem(
                    key[:80], ImportNote("failed", f"Its row in {self._registry} is not an object. Mend it there.")
                )
            elif key in real:
                messaging = row.get("messaging")
                plan = messaging.get("plan") if isinstance(messaging, dict) else messaging
                yield self._build_candidate(key, row, plan, session if key == own else {})
            elif not (unfinished and key == own):
                yield UnusableItem(
                    key[:80], ImportNote("skipped", "a placeholder from an onboarding that never finished")
                )
        if unfinished and not own:
            yield UnusableItem(None, ImportNote("skipped", "an onboarding that ended before its sandbox had a name"))
        elif unfinished and own not in real:
            row = to_dict(rows.get(own)) | {key: value for key, value in session.items() if value is not None}
            row.pop("policies", None)
            yield self._build_candidate(own, row, session.get("messagingPlan"), session, unfinished=True)

    def _build_candidate(
        self, key: str, row: Mapping[str, Any], plan: Any, session: Mapping[str, Any], *, unfinished: bool = False
    ) -> ImportCandidate | UnusableItem:
        try:
            messaging = MessagingReader(row, plan, session)
        except ParseLimitError as error:
            return UnusableItem(
                key[:80], ImportNote("failed", error.to_usage_error(f"Its row in {self._registry}").text)
            )
        model, remarks = read_model(row, session, self._credentials)
        if to_text(row.get("name")) not in ("", key):
            remarks.append(ImportNote("warning", "Its row's name differs from its key, and the key is taken."))
        wanted = {name for name, digest in self._hashes.items() if model and digest == model.key_hash}
        for binding in (each for channel in messaging.channels for each in channel.bindings):
            if binding.hash and self._hashes.get(binding.variable) == binding.hash:
                wanted.add(binding.variable)
        agent = to_id(row.get("agent")) or "openclaw"
        tools = import_keys(self._tool_keys, model)
        self._used |= {*wanted, *tools.locations}
        return ImportCandidate(
            key=key,
            name=key,
            agent=agent,
            channels=messaging.channels,
            model=model,
            tool_keys=tools.keys,
            secrets=(*(self._credentials[name] for name in sorted(wanted)), *tools.secrets),
            unfinished=unfinished,
            notes=(*messaging.notes, *remarks),
            source=self._folder,
        )


def _is_reservation(row: Any) -> bool:
    return isinstance(row, dict) and row.get("pendingRouteReservation") is True and not row.get("createdAt")
