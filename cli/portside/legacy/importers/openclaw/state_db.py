"""Reads the state that OpenClaw keeps beside its config: in databases or, in older installs, in files."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from portside.agents.openclaw.runtime import PINNED_VERSION
from portside.errors import Failure
from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.openclaw.config import OpenClawConfig, UnresolvedSecret, is_secret_ref, iter_leaves
from portside.legacy.importers.openclaw.layout import InstallLayout
from portside.legacy.importers.reading import read_json
from portside.legacy.importers.unsandboxed import find_secrets
from portside.legacy.importers.values import omit, to_list, to_text
from portside.parsing.documents import parse_json
from portside.parsing.json_fields import get_dict
from portside.store import ForeignDatabase

SHARED_DATABASE = "state/openclaw.sqlite"
AGENT_DATABASE = "openclaw-agent.sqlite"
# The schema versions of the pinned OpenClaw, which are in its package.json.
SCHEMAS = {"state": 18, "agent": 23}
# The rows of `plugin_state_entries` that hold a login.
LOGIN_ROWS = "namespace LIKE '%credential%' OR (plugin_id = 'msteams' AND namespace LIKE '%token%')"
_LOGIN_FILES = ("credentials/matrix/*.json", "credentials/oauth.json", "credentials/*.token.json")
_SECRET_FILE_KEYS = ("tokenFile", "secretFile", "passwordFile", "serviceAccountFile")
_AGENT_LOGIN_FILES = ("auth.json", "models.json", "*/auth.json")


def parse_object(text: Any) -> dict[str, Any]:
    try:
        return get_dict(parse_json(text.decode() if isinstance(text, bytes) else to_text(text)))
    except ValueError:
        return {}


def read_rows(database: ForeignDatabase, table: str, clause: str = "") -> list[dict[str, Any]]:
    """Return the table's rows, or [] if this version of OpenClaw has no such table."""
    return database.query(f"SELECT rowid AS row, * FROM {table} {clause}") if database.list_columns(table) else []


def compare_schema(database: ForeignDatabase, kind: str) -> int:
    """Return by how many versions the database's schema is ahead of the pinned one. It is negative for an older one."""
    versions = [database.query("PRAGMA user_version")[0]["user_version"]]
    if database.list_columns("config_machine_state"):
        # OpenClaw may have migrated the content while it still publishes the earlier version.
        query = "SELECT CAST(value_json AS INTEGER) AS version FROM config_machine_state WHERE state_key = ?"
        versions += [row["version"] or 0 for row in database.query(query, "state.schema.contentVersion")]
    return int(max(versions)) - SCHEMAS[kind]


class OpenClawState:
    def __init__(self, config: OpenClawConfig, layout: InstallLayout) -> None:
        self._config = config
        self._approved: dict[tuple[Any, Any], list[Any]] = {}
        self._logins: list[Any] = []
        # The auth profiles by name, the default agent's first.
        self.profiles: dict[str, Any] = {}
        self.matrix_logins: list[dict[str, Any]] = []
        self.plugin_records: dict[str, Any] = {}
        for agent in layout.agents:
            self._read_database(agent.folder / AGENT_DATABASE, self._read_agent)
            self._add_profiles(get_dict(self.read_file(agent.folder / "auth-profiles.json")))
            self._logins += [self.read_file(path) for name in _AGENT_LOGIN_FILES for path in agent.folder.glob(name)]
        self._read_database(config.state_dir / SHARED_DATABASE, lambda database: self._read_shared(database, layout))
        self._logins += [self.read_file(path) for name in _LOGIN_FILES for path in config.state_dir.glob(name)]
        self._logins += [self.read_file(path) for path in config.state_dir.glob("openclaw-weixin/accounts/*.json")]

    def read_file(self, path: Path) -> Any:
        """Read a JSON file. Return None if it is missing, or if it is damaged, which is reported."""
        try:
            return read_json(path) if path.is_file() else None
        except Failure as failure:
            self._config.fail(failure.text)
            return None

    def list_approved(self, channel: str, account: str) -> list[Any]:
        """Return the senders that were approved by pairing."""
        names = [f"{channel}-{account}", *([channel] if account == "default" else [])]
        files = [self.read_file(self._config.state_dir / "credentials" / f"{name}-allowFrom.json") for name in names]
        in_files = [sender for file in files for sender in to_list(get_dict(file).get("allowFrom"))]
        return [*self._approved.get((channel, account), ()), *in_files]

    def collect_secrets(self) -> set[str]:
        """Return every secret of the install, bound or not. None of them may enter the sandbox."""
        config = self._config
        found = set(find_secrets([config.document, config.variable_sets, self._logins, config.secret_store]))
        found |= {to_text(token) for login in self._logins for token in _find_values(login, ("access", "refresh"))}
        for reference in filter(is_secret_ref, iter_leaves([config.document, self._logins])):
            with suppress(UnresolvedSecret):
                found.update(find_secrets(config.resolve_secret(reference), secret=True))
        provider_files = _find_values(get_dict(config.document, "secrets", "providers"), ("path",))
        for name in (*provider_files, *_find_values(config.document, _SECRET_FILE_KEYS)):
            with suppress(UnresolvedSecret):
                text = config.read_secret_file(name)
                found |= {text, *find_secrets(parse_object(text))}
        # OpenClaw also accepts a variable's name in place of a key, and that name is not a secret.
        return {secret for secret in found if secret not in config.own_variables and not secret.startswith("${")}

    def _add_profiles(self, store: dict[str, Any]) -> None:
        self._logins.append(store)
        self.profiles |= omit(get_dict(store, "profiles"), *self.profiles)

    def _read_shared(self, database: ForeignDatabase, layout: InstallLayout) -> None:
        for row in read_rows(database, "channel_pairing_allow_entries", "ORDER BY sort_order"):
            self._approved.setdefault((row["channel_key"], row["account_id"]), []).append(row["entry"])
        for row in read_rows(database, "secret_store_entries", "ORDER BY deleted_at_ms IS NULL"):
            self._config.secret_store[row["name"]] = to_text(row["value"])
            self._logins += [{"secret": row["value"]}] if row["kind"] == "secret" else []
        for row in read_rows(database, "config_machine_state", "WHERE state_key LIKE 'authProfiles.%'"):
            self._add_profiles(parse_object(row["value_json"]))
        self._logins += [parse_object(row["store_json"]) for row in read_rows(database, "mcp_oauth_stores")]
        for row in read_rows(database, "plugin_state_entries", f"WHERE {LOGIN_ROWS}"):
            self._logins.append(login := parse_object(row["value_json"]))
            self.matrix_logins += [login] if row["plugin_id"] == "matrix" else []
        for row in read_rows(database, "installed_plugin_index"):
            self.plugin_records |= parse_object(row.get("install_records_json"))
        for row in read_rows(database, "config_machine_state", "WHERE state_key = 'plugins.installedIndex'"):
            self.plugin_records |= get_dict(parse_object(row["value_json"]), "index", "installRecords")
        for row in read_rows(database, "cron_jobs"):
            if (key := to_text(row["store_key"])).endswith("/cron/jobs.json"):
                layout.add_old_state_dir(key.removesuffix("/cron/jobs.json"))
        for row in read_rows(database, "schema_meta", "WHERE meta_key = 'primary'"):
            if _parse_version(version := to_text(row.get("app_version"))) > _parse_version(PINNED_VERSION):
                remedy = f"If it does not start, use `portside rebuild {NAME_SLOT} --agent-version {version}`."
                self._config.warn(f"OpenClaw {version} wrote this state, and Portside runs {PINNED_VERSION}. {remedy}")

    def _read_agent(self, database: ForeignDatabase) -> None:
        for row in read_rows(database, "auth_profile_store"):
            self._add_profiles(parse_object(row["store_json"]))

    def _read_database(self, path: Path, read: Callable[[ForeignDatabase], None]) -> None:
        try:
            if path.is_file():
                with ForeignDatabase.open_copy(path) as database:
                    read(database)
        except Failure as failure:
            self._config.fail(failure.text)


def _parse_version(version: str) -> list[int]:
    return [int(part) for part in version.partition("-")[0].split(".") if part.isdecimal()]


def _find_values(document: Any, names: tuple[str, ...]) -> Iterator[str]:
    for key, value in get_dict(document).items():
        if key in names and isinstance(value, str):
            yield value
        yield from _find_values(value, names)
