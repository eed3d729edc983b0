"""The three files of one gateway: its registry, its last session and its credentials."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from portside.doctor.importers.base import Candidate, Remark, Unusable
from portside.doctor.importers.nemoclaw.messaging import Messaging
from portside.doctor.importers.nemoclaw.model import model_of
from portside.doctor.importers.nemoclaw.values import identifier, mapping, text
from portside.doctor.importers.reading import check_count, read_json
from portside.doctor.importers.tool_keys import Found, adopt, in_variables
from portside.errors import BadInput, Failure
from portside.plan.documents import OverLimit
from portside.plan.types import hash_of
from portside.redact import remember

REGISTRY = "sandboxes.json"
SESSION = "onboard-session.json"
CREDENTIALS = "credentials.json"
_MOST_ROWS = 100_000


class Root:
    def __init__(self, registry: Path) -> None:
        self._registry, self._folder = registry, registry.parent
        self._faults: list[Unusable] = []
        self._credentials: dict[str, str] = {}
        self._hashes: dict[str, str] = {}
        self._tool_keys: list[Found] = []
        self._adopted: set[str] = set()

    def read(self) -> Iterator[Candidate | Unusable]:
        registry = self._load(self._registry, holding="sandboxes")
        session = self._load(self._folder / SESSION) or {}
        for key, raw in (self._load(self._folder / CREDENTIALS) or {}).items():
            if secret := text(raw).replace("\r", "").strip():
                # It also holds an allowlist, which is no secret.
                self._credentials[key] = secret if key.endswith("_IDS") else remember(secret)
        self._hashes = {name: hash_of(secret) for name, secret in self._credentials.items()}
        self._tool_keys = in_variables(self._credentials)
        yield from self._faults
        # Without the registry, there is no telling whether the session has a row.
        if registry is None:
            return
        if session and text(session.get("version")) != "1":
            yield Unusable(
                None, Remark("warning", f"{self._folder / SESSION} is of an unknown version, so it is not read.")
            )
            session = {}
        yield from self._sandboxes(mapping(registry.get("sandboxes")), session)
        if unused := [key[:80] for key in self._credentials if key not in self._adopted]:
            left = f"{self._folder / CREDENTIALS} has {', '.join(unused)}, which no sandbox is recorded as using"
            yield Unusable(
                None, Remark("warning", f"{left}. That is left out; `portside channels add` connects a bot.")
            )

    def _load(self, path: Path, holding: str = "") -> dict[str, Any] | None:
        """Empty if it is absent, and None if it is damaged."""
        try:
            document = read_json(path) if os.path.lexists(path) else {}
            if not isinstance(document, dict) or (holding and not isinstance(document.get(holding), dict | None)):
                raise BadInput(f"{path} is not in NemoClaw's format.", "Mend it, or restore it from a backup.")
            if holding and len(mapping(document.get(holding))) > _MOST_ROWS:
                raise OverLimit(f"{_MOST_ROWS:,} sandboxes").of(path)
            if path.name == CREDENTIALS:
                check_count(document, path)
        except Failure as failure:
            self._faults.append(Unusable(None, Remark("failed", failure.text)))
            return None
        return document

    def _sandboxes(self, rows: Mapping[str, Any], session: Mapping[str, Any]) -> Iterator[Candidate | Unusable]:
        own = text(session.get("sandboxName"))
        unfinished = bool(session) and session.get("status") != "complete"
        real = {key for key, row in rows.items() if not _is_placeholder(row)}
        for key, row in rows.items():
            if not isinstance(row, dict):
                yield Unusable(
                    key[:80], Remark("failed", f"Its row in {self._registry} is not an object. Mend it there.")
                )
            elif key in real:
                messaging = row.get("messaging")
                plan = messaging.get("plan") if isinstance(messaging, dict) else messaging
                yield self._candidate(key, row, plan, session if key == own else {})
            elif not (unfinished and key == own):
                yield Unusable(key[:80], Remark("skipped", "a placeholder from an onboarding that never finished"))
        if unfinished and not own:
            yield Unusable(None, Remark("skipped", "an onboarding that ended before its sandbox had a name"))
        elif unfinished and own not in real:
            row = mapping(rows.get(own)) | {key: value for key, value in session.items() if value is not None}
            row.pop("policies", None)
            yield self._candidate(own, row, session.get("messagingPlan"), session, unfinished=True)

    def _candidate(
        self, key: str, row: Mapping[str, Any], plan: Any, session: Mapping[str, Any], *, unfinished: bool = False
    ) -> Candidate | Unusable:
        try:
            messaging = Messaging(row, plan, session)
        except OverLimit as error:
            return Unusable(key[:80], Remark("failed", error.of(f"Its row in {self._registry}").text))
        model, remarks = model_of(row, session, self._credentials)
        if text(row.get("name")) not in ("", key):
            remarks.append(Remark("warning", "Its row's name differs from its key, and the key is taken."))
        wanted = {name for name, digest in self._hashes.items() if model and digest == model.key}
        for binding in (each for channel in messaging.channels for each in channel.bindings):
            if binding.hash and self._hashes.get(binding.variable) == binding.hash:
                wanted.add(binding.variable)
        agent = identifier(row.get("agent")) or "openclaw"
        tools = adopt(self._tool_keys, model)
        self._adopted |= {*wanted, *tools.places}
        return Candidate(
            key=key,
            name=key,
            agent=agent,
            channels=messaging.channels,
            model=model,
            tool_keys=tools.keys,
            secrets=(*(self._credentials[name] for name in sorted(wanted)), *tools.secrets),
            unfinished=unfinished,
            remarks=(*messaging.remarks, *remarks),
            source=self._folder,
        )


def _is_placeholder(row: Any) -> bool:
    return isinstance(row, dict) and row.get("pendingRouteReservation") is True and not row.get("createdAt")
