"""One Hermes home as Hermes itself would load it: its config, its variables, and every secret among them."""

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from portside.errors import UsageError
from portside.legacy.importers.base import ImportNote
from portside.legacy.importers.reading import ExpansionBudget, check_secret_count, read_env, read_json, read_yaml
from portside.legacy.importers.secret_scanner import MIN_SECRET_LENGTH
from portside.legacy.importers.unsandboxed import is_secret_name
from portside.parsing.documents import syntax_error
from portside.parsing.tokens import MAX_SECRET_BYTES

VARIABLE_REFERENCE = re.compile(r"\$\{([^}]{1,256})\}")
_EXTRA_SECRET_NAME = re.compile(
    r"((key|token)_\d+|password_hash|webhook_url|account_json|client_state)$", re.IGNORECASE
)
# Settings whose names end like a secret's.
_NON_SECRET_SETTING = re.compile(r"(?:record|session|public|project)_key", re.IGNORECASE)
# A variable of a skill's may have any name, so one with a value like a key is taken for one.
_KEY_LIKE_VALUE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[A-Za-z0-9_+=-][A-Za-z0-9_+=/.:-]{23,}")
_NON_SECRET_VARIABLE = re.compile(r"_(?:IDS?|USERS|CHANNELS?|CHATS|ROOMS?|MODEL|IMAGE|NAME|HOST|SUBSCRIPTION)$|_HOME_")
_URL_SECRET = re.compile(r"://[^/\s:@]*:([^/\s@]+)@|[?&][\w-]*(?:key|token|secret|sig)=([^&\s]+)", re.IGNORECASE)
_SECRET_FILES = (
    "auth.json",
    ".anthropic_oauth.json",
    "slack_tokens.json",
    "webhook_subscriptions.json",
    "google_*.json",
    "auth/*.json",
    "mcp-tokens/*.json",
    "weixin/accounts/*.json",
)


def to_dict(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def to_env_text(value: Any) -> str:
    """A setting as a variable would spell it. One that names an unset variable is empty."""
    if isinstance(value, list):
        return ",".join(filter(None, map(to_env_text, value)))
    if value is None or isinstance(value, dict):
        return ""
    spelled = str(value).lower() if isinstance(value, bool) else str(value).strip()
    return "" if VARIABLE_REFERENCE.search(spelled) else spelled


def is_secret_key(name: object) -> bool:
    return (
        is_secret_name(str(name)) or bool(_EXTRA_SECRET_NAME.search(str(name)))
    ) and not _NON_SECRET_SETTING.fullmatch(str(name))


class HermesInstall:
    def __init__(self, path: Path, shell_env: Mapping[str, str], *, is_profile: bool) -> None:
        self.path = path
        self.is_profile = is_profile
        self.user_home = Path(shell_env.get("HOME") or Path.home())
        self.notes: dict[ImportNote, None] = {}
        self.secrets: set[str] = set()
        # The variables that were looked at, so that the others can be reported.
        self.used_variables: set[str] = set()
        self.shell_env = shell_env
        self._budget = ExpansionBudget(path / "config.yaml")
        self.dotenv = _read_dotenv(path / ".env", shell_env)
        self.config = self._read_config()
        self.legacy_config = self.read_document(path / "gateway.json")
        self.auth = self.read_document(path / "auth.json")
        # The second file holds the token of a password manager.
        for name, value in (*self.dotenv.items(), *_read_dotenv(path / ".op.env", shell_env).items()):
            self._scan_variable(name, value)
        self.collect_secrets([self.config, self.legacy_config])
        for pattern in _SECRET_FILES:
            for file in sorted(path.glob(pattern)):
                if not file.name.endswith((".sync.json", ".context-tokens.json")):
                    self.collect_secrets(self.read_document(file))

    def add_note(self, note: ImportNote) -> None:
        self.notes[note] = None

    def warn(self, message: str, channel: str | None = None) -> None:
        self.add_note(ImportNote("warning", message, channel))

    def get_variable(self, name: str) -> str:
        self.used_variables.add(name)
        if name in self.dotenv:
            return self.dotenv[name].strip()
        if value := self.shell_env.get(name, "").strip():
            self._scan_variable(name, value)
            self.warn(f"{name} is not in its .env, so it was taken from this shell.")
        return value

    def read_document(self, path: Path) -> dict[Any, Any]:
        """A JSON file that Hermes can do without. A damaged one is reported, and costs only itself."""
        try:
            return to_dict(read_json(path)) if path.exists() else {}
        except UsageError as error:
            self.add_note(ImportNote("failed", error.text))
            return {}

    def expand_path(self, value: str) -> Path:
        return self.user_home / value[2:] if value == "~" or value.startswith("~/") else Path(value)

    def contains_secret(self, value: str) -> bool:
        return any(secret in value for secret in self.secrets)

    def redact(self, message: str) -> str:
        for secret in sorted(self.secrets, key=len, reverse=True):
            message = message.replace(secret, "***")
        return message

    def collect_secrets(self, document: Any, name: object = "") -> None:
        if isinstance(document, dict):
            for key, value in document.items():
                if name in ("env", "headers") and isinstance(value, str):
                    self._scan_variable(str(key), value)
                self.collect_secrets(value, key)
        elif isinstance(document, list):
            for before, value in zip([name, *document], document, strict=False):
                # A program's arguments: `--token VALUE`.
                self.collect_secrets(value, before if isinstance(before, str) and before.startswith("--") else name)
        elif isinstance(document, str):
            self._add_secrets(part for found in _URL_SECRET.findall(document) for part in found)
            if is_secret_key(name):
                self._add_secrets([document, document.removeprefix("Bearer ")])
                self._add_secrets(() if document.startswith("{") else document.split(","))

    def _scan_variable(self, name: str, value: str) -> None:
        self.collect_secrets(value, name)
        if _KEY_LIKE_VALUE.fullmatch(value) and "://" not in value and not _NON_SECRET_VARIABLE.search(name):
            self._add_secrets([value])

    def _add_secrets(self, values: Iterable[str]) -> None:
        # A word such as `lm-studio` stands in where no key is needed, and a key file is named by its path.
        for value in map(to_env_text, values):
            if len(value) >= MIN_SECRET_LENGTH and not re.fullmatch(r"~?/[^+=]*\.\w+|lm-studio|no-key-required", value):
                self.secrets.add(value)
                check_secret_count(self.secrets, self.path)

    def _read_config(self) -> dict[Any, Any]:
        file = self.path / "config.yaml"
        document = read_yaml(file) if file.exists() else None
        if not isinstance(document, dict | None):
            raise UsageError(f"{file} is not a mapping of `name: value`.", "Mend it, or restore it from a backup.")
        return to_dict(self._expand(document))

    def _expand(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._expand(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._expand(item) for item in value]
        if isinstance(value, str):
            return VARIABLE_REFERENCE.sub(
                lambda found: self._budget.charge(self.get_variable(found[1])) or found[0], value
            )
        return value if isinstance(value, int | float | None) else str(value)


def _read_dotenv(path: Path, shell_env: Mapping[str, str]) -> dict[str, str]:
    """With `${NAME}` expanded, as Hermes does."""
    from dotenv.variables import parse_variables

    values: dict[str, str] = {}
    known, expansion = ChainMap(values, dict(shell_env)), ExpansionBudget(path)
    for line in read_env(path) if path.exists() else ():
        if line.value is None:
            continue
        if not line.name:
            # Hermes passes over such a line. It may hold an allowlist, or a secret that would then be copied.
            raise syntax_error(line.number, line.width + 1).to_usage_error(path)
        value = line.value
        if len(value) <= MAX_SECRET_BYTES and "}" in value:
            value = "".join(expansion.charge(atom.resolve(known)) for atom in parse_variables(value))
        if len(value) > MAX_SECRET_BYTES:
            raise UsageError(f"{line.name[:80]} in {path} is over the limit of 16 KiB.", "Shorten it, or take it out.")
        values[line.name] = value
    return values
