"""What OpenClaw keeps beside its config, in its databases or, in older installs, in files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from portside.agents.openclaw.runtime import PINNED_VERSION
from portside.errors import Failure
from portside.legacy.importers.base import ImportNote
from portside.legacy.importers.openclaw.config import (
    OpenClawConfig,
    UnresolvedSecret,
    get_section,
    is_secret_ref,
    iter_leaves,
    to_list,
)
from portside.legacy.importers.openclaw.layout import InstallLayout
from portside.legacy.importers.reading import read_json
from portside.legacy.importers.unsandboxed import find_secrets, to_text
from portside.parsing.documents import parse_json
from portside.store import ForeignDatabase

SHARED_DATABASE = "state/openclaw.sqlite"
AGENT_DATABASE = "openclaw-agent.sqlite"
# The rows of `plugin_state_entries` that hold a login.
LOGIN_ROWS = "namespace LIKE '%credential%' OR (plugin_id = 'msteams' AND namespace LIKE '%token%')"
_LOGIN_FILES = ("credentials/matrix/*.json", "credentials/oauth.json", "credentials/*.token.json")
_AGENT_LOGIN_FILES = ("auth.json", "models.json", "*/auth.json")


def parse_object(text: Any) -> dict[str, Any]:
    try:
        return get_section(parse_json(text.decode() if isinstance(text, bytes) else to_text(text)))
    except ValueError:
        return {}


def read_rows(database: ForeignDatabase, table: str, clause: str = "") -> list[dict[str, Any]]:
    """None where this version has no such table."""
    return database.query(f"SELECT rowid AS row, * FROM {table} {clause}") if database.list_columns(table) else []


class OpenClawState:
    def __init__(self, config: OpenClawConfig, layout: InstallLayout) -> None:
        self._config = config
        self._approved: dict[tuple[Any, Any], list[Any]] = {}
        self._secret_store: dict[str, str] = {}
        self._logins: list[Any] = []
        # The default agent's come first.
        self.profiles: dict[str, Any] = {}
        self.matrix_logins: list[dict[str, Any]] = []
        for persona in layout.agents:
            with self._open_copy(persona.folder / AGENT_DATABASE) as database:
                for row in read_rows(database, "auth_profile_store") if database else []:
                    self._add_profiles(parse_object(row["store_json"]))
            self._add_profiles(get_section(self.read_file(persona.folder / "auth-profiles.json")))
            self._logins += [self.read_file(path) for name in _AGENT_LOGIN_FILES for path in persona.folder.glob(name)]
        with self._open_copy(config.state_dir / SHARED_DATABASE) as database:
            if database:
                self._read_shared(database, layout)
        self._logins += [self.read_file(path) for name in _LOGIN_FILES for path in config.state_dir.glob(name)]
        self._logins += [self.read_file(path) for path in config.state_dir.glob("openclaw-weixin/accounts/*.json")]

    def read_file(self, path: Path) -> Any:
        """None for one that is missing, or damaged, which is reported."""
        try:
            return read_json(path) if path.is_file() else None
        except Failure as failure:
            self._config.add_note(ImportNote("failed", failure.text))
            return None

    def resolve_secret(self, value: Any) -> str:
        return self._config.resolve_secret(value, self._secret_store)

    def list_approved(self, channel: str, account: str) -> list[Any]:
        """The senders who were let in by pairing."""
        names = [f"{channel}-{account}", *([channel] if account == "default" else [])]
        files = [self.read_file(self._config.state_dir / "credentials" / f"{name}-allowFrom.json") for name in names]
        return [
            *self._approved.get((channel, account), ()),
            *(entry for file in files for entry in to_list(get_section(file).get("allowFrom"))),
        ]

    def collect_secrets(self) -> set[str]:
        """Bound or not, none of these may enter the sandbox."""
        config = self._config
        found = set(find_secrets([config.document, config.variable_sets, self._logins, self._secret_store]))
        found |= {to_text(value) for login in self._logins for value in _find_oauth_tokens(login)}
        for reference in filter(is_secret_ref, iter_leaves([config.document, self._logins])):
            with suppress(UnresolvedSecret):
                found.update(find_secrets(self.resolve_secret(reference), secret=True))
        for name in _find_secret_files(config.document):
            with suppress(UnresolvedSecret):
                text = config.read_secret_file(name)
                found |= {text, *find_secrets(parse_object(text))}
        # In a config, OpenClaw also takes the name of a variable for a key.
        return {each for each in found if each not in config.own_variables and not each.startswith("${")}

    def _add_profiles(self, store: dict[str, Any]) -> None:
        self._logins.append(store)
        self.profiles |= {
            name: each for name, each in get_section(store, "profiles").items() if name not in self.profiles
        }

    def _read_shared(self, database: ForeignDatabase, layout: InstallLayout) -> None:
        for row in read_rows(database, "channel_pairing_allow_entries", "ORDER BY sort_order"):
            self._approved.setdefault((row["channel_key"], row["account_id"]), []).append(row["entry"])
        for row in read_rows(database, "secret_store_entries", "ORDER BY deleted_at_ms IS NULL"):
            self._secret_store[row["name"]] = to_text(row["value"])
            self._logins += [{"secret": row["value"]}] if row["kind"] == "secret" else []
        for row in read_rows(database, "config_machine_state", "WHERE state_key LIKE 'authProfiles.%'"):
            self._add_profiles(parse_object(row["value_json"]))
        self._logins += [parse_object(row["store_json"]) for row in read_rows(database, "mcp_oauth_stores")]
        for row in read_rows(database, "plugin_state_entries", f"WHERE {LOGIN_ROWS}"):
            self._logins.append(login := parse_object(row["value_json"]))
            self.matrix_logins += [login] if row["plugin_id"] == "matrix" else []
        for row in read_rows(database, "cron_jobs"):
            if (key := to_text(row["store_key"])).endswith("/cron/jobs.json"):
                layout.add_old_state_dir(key.removesuffix("/cron/jobs.json"))
        for row in read_rows(database, "schema_meta", "WHERE meta_key = 'primary'"):
            if _parse_version(version := to_text(row.get("app_version"))) > _parse_version(PINNED_VERSION):
                remedy = f"If it does not start, use `portside rebuild NAME --agent-version {version}`."
                self._config.add_note(
                    ImportNote("warning", f"OpenClaw {version} wrote it, and Portside runs {PINNED_VERSION}. {remedy}")
                )

    @contextmanager
    def _open_copy(self, path: Path) -> Iterator[ForeignDatabase | None]:
        opened = False
        try:
            if path.is_file():
                with ForeignDatabase.open_copy(path) as database:
                    opened = True
                    yield database
        except Failure as failure:
            self._config.add_note(ImportNote("failed", failure.text))
        if not opened:
            yield None


def _parse_version(version: str) -> list[int]:
    return [int(part) for part in version.partition("-")[0].split(".") if part.isdecimal()]


def _find_values(document: Any, names: tuple[str, ...]) -> Iterator[str]:
    for key, value in get_section(document).items():
        if key in names and isinstance(value, str):
            yield value
        yield from _find_values(value, names)


def _find_oauth_tokens(login: Any) -> Iterator[str]:
    return _find_values(login, ("access", "refresh"))


def _find_secret_files(document: dict[str, Any]) -> Iterator[str]:
    yield from _find_values(get_section(document, "secrets", "providers"), ("path",))
    yield from _find_values(document, ("tokenFile", "secretFile", "passwordFile", "serviceAccountFile"))
