"""Reads one gateway's three files: its registry, its last session and its credentials."""

import os
import shlex
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

from portside.errors import Failure
from portside.legacy.importers.base import NAME_SLOT, ImportCandidate, ImportNote, NoteKind, UnusableItem
from portside.legacy.importers.hosts import parse_service
from portside.legacy.importers.nemoclaw import CREDENTIALS, SESSION
from portside.legacy.importers.nemoclaw.backups import Backup, BackupIndex
from portside.legacy.importers.nemoclaw.context_window import add_window
from portside.legacy.importers.nemoclaw.messaging import MessagingReader
from portside.legacy.importers.nemoclaw.model import read_model
from portside.legacy.importers.nemoclaw.policies import PolicyReader
from portside.legacy.importers.nemoclaw.values import to_id, to_text
from portside.legacy.importers.reading import check_secret_count, read_json
from portside.legacy.importers.tool_keys import FoundKey, find_env_keys, import_keys
from portside.parsing.documents import ParseError, ParseLimitError
from portside.parsing.json_fields import get_dict
from portside.plan.types import hash_text
from portside.redact import register_secret

_MAX_ROWS = 100_000


class NemoClawStateDir:
    def __init__(self, registry: Path) -> None:
        self._registry, self._folder = registry, registry.parent
        self._faults: list[UnusableItem] = []
        self._credentials: dict[str, str] = {}
        self._hashes: dict[str, str] = {}
        self._tool_keys: list[FoundKey] = []
        self._used: set[str] = set()
        self._backups = BackupIndex(self._folder)

    def read(self) -> Iterator[ImportCandidate | UnusableItem]:
        registry = self._load(self._registry, rows_key="sandboxes")
        session = self._load(self._folder / SESSION) or {}
        for key, raw in (self._load(self._folder / CREDENTIALS) or {}).items():
            if secret := to_text(raw).replace("\r", "").strip():
                # The file also holds allowlists, which are not secrets.
                self._credentials[key] = secret if key.endswith("_IDS") else register_secret(secret)
        self._hashes = {name: hash_text(secret) for name, secret in self._credentials.items()}
        self._tool_keys = find_env_keys(self._credentials)
        yield from self._faults
        # Without the registry, it is unknown whether the session's sandbox has a row.
        if registry is None:
            return
        if session and to_text(session.get("version")) != "1":
            yield _unusable("warning", f"{self._folder / SESSION} is of an unknown version, so it is not read.")
            session = {}
        yield from self._read_rows(get_dict(registry.get("sandboxes")), session)
        if unused := [key[:80] for key in self._credentials if key not in self._used]:
            left = f"{self._folder / CREDENTIALS} has {', '.join(unused)}, which no sandbox is recorded as using"
            yield _unusable("warning", f"{left}. That is left out; `portside channels add` connects a bot.")

    def _load(self, path: Path, rows_key: str = "") -> dict[str, Any] | None:
        """Read a JSON object. Return {} if the file is missing, and None if it is damaged."""
        try:
            document = read_json(path) if os.path.lexists(path) else {}
            if not isinstance(document, dict) or (rows_key and not isinstance(document.get(rows_key), dict | None)):
                raise ParseError("is not in NemoClaw's format").to_usage_error(path)
            if rows_key and len(get_dict(document.get(rows_key))) > _MAX_ROWS:
                raise ParseLimitError(f"{_MAX_ROWS:,} sandboxes").to_usage_error(path)
            if path.name == CREDENTIALS:
                check_secret_count(document, path)
        except Failure as failure:
            self._faults.append(_unusable("failed", failure.text))
            return None
        return document

    def _read_rows(self, rows: dict[str, Any], session: dict[str, Any]) -> Iterator[ImportCandidate | UnusableItem]:
        own = to_text(session.get("sandboxName"))
        unfinished = bool(session) and session.get("status") != "complete"
        real = {key for key, row in rows.items() if not _is_reservation(row)}
        for key, row in rows.items():
            if not isinstance(row, dict):
                yield _unusable("failed", f"The row in {self._registry} is not an object. Fix it there.", key)
            elif key in real:
                messaging = row.get("messaging")
                plan = messaging.get("plan") if isinstance(messaging, dict) else messaging
                yield self._build_candidate(key, row, plan, session if key == own else {})
            elif not (unfinished and key == own):
                yield _unusable("skipped", "a placeholder from an onboarding that never finished", key)
        if unfinished and not own:
            yield _unusable("skipped", "an onboarding that ended before its sandbox had a name")
        elif unfinished and own not in real:
            row = get_dict(rows.get(own)) | {key: value for key, value in session.items() if value is not None}
            row.pop("policies", None)
            yield self._build_candidate(own, row, session.get("messagingPlan"), session, unfinished=True)

    def _build_candidate(
        self, key: str, row: Mapping[str, Any], plan: Any, session: Mapping[str, Any], *, unfinished: bool = False
    ) -> ImportCandidate | UnusableItem:
        try:
            messaging = MessagingReader(row, plan, session)
        except ParseLimitError as error:
            return _unusable("failed", error.to_usage_error(f"The row in {self._registry}").text, key)
        agent = to_id(row.get("agent")) or "openclaw"
        backups, backup_notes = self._backups.find(key, agent, expected=not unfinished)
        newest = backups[0] if backups else None
        policies = PolicyReader(row, newest.manifest if newest else {})
        model, notes = read_model(row, session, self._credentials)
        if model:
            model, window_notes = add_window(model, row, agent, newest)
            notes += window_notes
        if to_text(row.get("name")) not in ("", key):
            notes.append(ImportNote("warning", "The row's name differs from its key. The key is used as the name."))
        wanted = {name for name, digest in self._hashes.items() if model and digest == model.key_hash}
        for binding in (binding for channel in messaging.channels for binding in channel.bindings):
            if binding.hash and self._hashes.get(binding.variable) == binding.hash:
                wanted.add(binding.variable)
        tools = import_keys(self._tool_keys, model)
        self._used |= {*wanted, *tools.locations}
        return ImportCandidate(
            key=key,
            name=key,
            agent=agent,
            channels=messaging.channels,
            model=model,
            tool_keys=tools.keys,
            public_hosts=policies.public_hosts,
            private_hosts=policies.private_hosts,
            had_web=policies.had_web,
            secrets=(*(self._credentials[name] for name in sorted(wanted)), *tools.secrets),
            unfinished=unfinished,
            pack_home=partial(self._pack_home, backups) if newest else None,
            home_summary=f"memory and files from {newest.describe()}" if newest else "",
            backup_time=f"{newest.taken_at:%Y-%m-%dT%H:%M:%S}" if newest else "",
            notes=(*messaging.notes, *notes, *policies.notes, *_report_mcp_servers(row), *backup_notes),
            source=self._folder,
        )

    def _pack_home(self, backups: list[Backup], sink: IO[bytes]) -> list[ImportNote]:
        # Imported late, since it loads the other importers.
        from portside.legacy.importers.nemoclaw.home import pack_backup

        return pack_backup(
            backups, [value for key, value in self._credentials.items() if not key.endswith("_IDS")], sink
        )


def _report_mcp_servers(row: Mapping[str, Any]) -> Iterator[ImportNote]:
    """Name each of the row's MCP servers. Their keys are in OpenShell's store, which the import cannot read."""
    for name, entry in get_dict(row.get("mcp"), "bridges").items():
        # The rest of an address may hold a secret.
        service = parse_service(to_text(get_dict(entry).get("url")))
        key = " --key VARIABLE" if get_dict(entry).get("env") else ""
        yield ImportNote(
            "skipped",
            f"The MCP server {name[:64]}{f' at {service.host}' if service else ''} is left out, with its tools. Add it "
            f"with `portside mcp add {NAME_SLOT} {shlex.quote(name[:64])} --url URL{key}`.",
        )


def _unusable(kind: NoteKind, text: str, row_key: str | None = None) -> UnusableItem:
    return UnusableItem(row_key and row_key[:80], ImportNote(kind, text))


def _is_reservation(row: Any) -> bool:
    return isinstance(row, dict) and row.get("pendingRouteReservation") is True and not row.get("createdAt")
