"""What OpenClaw keeps beside its config, in its databases or, in older installs, in files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from portside.agents.openclaw.runtime import PINNED
from portside.doctor.importers.bare import as_text, secrets_in
from portside.doctor.importers.base import Remark
from portside.doctor.importers.openclaw.config import Config, Unresolved, is_reference, leaves, listed, section
from portside.doctor.importers.openclaw.layout import Layout
from portside.doctor.importers.reading import read_json
from portside.errors import Failure
from portside.plan.documents import parse_json
from portside.store import ForeignDatabase

SHARED_DATABASE = "state/openclaw.sqlite"
AGENT_DATABASE = "openclaw-agent.sqlite"
# The rows of `plugin_state_entries` that hold a login.
LOGINS = "namespace LIKE '%credential%' OR (plugin_id = 'msteams' AND namespace LIKE '%token%')"
_LOGIN_FILES = ("credentials/matrix/*.json", "credentials/oauth.json", "credentials/*.token.json")
_AGENT_LOGIN_FILES = ("auth.json", "models.json", "*/auth.json")


def parsed(text: Any) -> dict[str, Any]:
    try:
        return section(parse_json(text.decode() if isinstance(text, bytes) else as_text(text)))
    except ValueError:
        return {}


def rows_of(database: ForeignDatabase, table: str, rest: str = "") -> list[dict[str, Any]]:
    """None where this version has no such table."""
    return database.rows(f"SELECT rowid AS row, * FROM {table} {rest}") if database.columns(table) else []


class Stored:
    def __init__(self, config: Config, layout: Layout) -> None:
        self._config = config
        self._approved: dict[tuple[Any, Any], list[Any]] = {}
        self._secret_store: dict[str, str] = {}
        self._logins: list[Any] = []
        # The default agent's come first.
        self.profiles: dict[str, Any] = {}
        self.matrix_logins: list[dict[str, Any]] = []
        for persona in layout.personas:
            with self._opened(persona.folder / AGENT_DATABASE) as database:
                for row in rows_of(database, "auth_profile_store") if database else []:
                    self._add_profiles(parsed(row["store_json"]))
            self._add_profiles(section(self.file(persona.folder / "auth-profiles.json")))
            self._logins += [self.file(path) for name in _AGENT_LOGIN_FILES for path in persona.folder.glob(name)]
        with self._opened(config.state / SHARED_DATABASE) as database:
            if database:
                self._read_shared(database, layout)
        self._logins += [self.file(path) for name in _LOGIN_FILES for path in config.state.glob(name)]
        self._logins += [self.file(path) for path in config.state.glob("openclaw-weixin/accounts/*.json")]

    def file(self, path: Path) -> Any:
        """None for one that is missing, or damaged, which is reported."""
        try:
            return read_json(path) if path.is_file() else None
        except Failure as failure:
            self._config.say(Remark("failed", failure.text))
            return None

    def secret(self, value: Any) -> str:
        return self._config.secret(value, self._secret_store)

    def approved(self, channel: str, account: str) -> list[Any]:
        """The senders who were let in by pairing."""
        names = [f"{channel}-{account}", *([channel] if account == "default" else [])]
        files = [self.file(self._config.state / "credentials" / f"{name}-allowFrom.json") for name in names]
        return [
            *self._approved.get((channel, account), ()),
            *(entry for file in files for entry in listed(section(file).get("allowFrom"))),
        ]

    def every_secret(self) -> set[str]:
        """Bound or not, none of these may enter the sandbox."""
        config = self._config
        found = set(secrets_in([config.document, config.variable_sets, self._logins, self._secret_store]))
        found |= {as_text(value) for login in self._logins for value in _oauth_tokens(login)}
        for reference in filter(is_reference, leaves([config.document, self._logins])):
            with suppress(Unresolved):
                found.update(secrets_in(self.secret(reference), secret=True))
        for name in _secret_files(config.document):
            with suppress(Unresolved):
                text = config.secret_file(name)
                found |= {text, *secrets_in(parsed(text))}
        # In a config, OpenClaw also takes the name of a variable for a key.
        return {each for each in found if each not in config.own_variables and not each.startswith("${")}

    def _add_profiles(self, store: dict[str, Any]) -> None:
        self._logins.append(store)
        self.profiles |= {name: each for name, each in section(store, "profiles").items() if name not in self.profiles}

    def _read_shared(self, database: ForeignDatabase, layout: Layout) -> None:
        for row in rows_of(database, "channel_pairing_allow_entries", "ORDER BY sort_order"):
            self._approved.setdefault((row["channel_key"], row["account_id"]), []).append(row["entry"])
        for row in rows_of(database, "secret_store_entries", "ORDER BY deleted_at_ms IS NULL"):
            self._secret_store[row["name"]] = as_text(row["value"])
            self._logins += [{"secret": row["value"]}] if row["kind"] == "secret" else []
        for row in rows_of(database, "config_machine_state", "WHERE state_key LIKE 'authProfiles.%'"):
            self._add_profiles(parsed(row["value_json"]))
        self._logins += [parsed(row["store_json"]) for row in rows_of(database, "mcp_oauth_stores")]
        for row in rows_of(database, "plugin_state_entries", f"WHERE {LOGINS}"):
            self._logins.append(login := parsed(row["value_json"]))
            self.matrix_logins += [login] if row["plugin_id"] == "matrix" else []
        for row in rows_of(database, "cron_jobs"):
            if (key := as_text(row["store_key"])).endswith("/cron/jobs.json"):
                layout.note_old_state(key.removesuffix("/cron/jobs.json"))
        for row in rows_of(database, "schema_meta", "WHERE meta_key = 'primary'"):
            if _release(version := as_text(row.get("app_version"))) > _release(PINNED):
                remedy = f"If it does not start, use `portside rebuild NAME --agent-version {version}`."
                self._config.say(
                    Remark("warning", f"OpenClaw {version} wrote it, and Portside runs {PINNED}. {remedy}")
                )

    @contextmanager
    def _opened(self, path: Path) -> Iterator[ForeignDatabase | None]:
        opened = False
        try:
            if path.is_file():
                with ForeignDatabase.copy_of(path) as database:
                    opened = True
                    yield database
        except Failure as failure:
            self._config.say(Remark("failed", failure.text))
        if not opened:
            yield None


def _release(version: str) -> list[int]:
    return [int(part) for part in version.partition("-")[0].split(".") if part.isdecimal()]


def _named(document: Any, names: tuple[str, ...]) -> Iterator[str]:
    for key, value in section(document).items():
        if key in names and isinstance(value, str):
            yield value
        yield from _named(value, names)


def _oauth_tokens(login: Any) -> Iterator[str]:
    return _named(login, ("access", "refresh"))


def _secret_files(document: dict[str, Any]) -> Iterator[str]:
    yield from _named(section(document, "secrets", "providers"), ("path",))
    yield from _named(document, ("tokenFile", "secretFile", "passwordFile", "serviceAccountFile"))
