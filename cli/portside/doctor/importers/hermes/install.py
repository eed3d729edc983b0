"""One Hermes home as Hermes itself would load it: its config, its variables, and every secret among them."""

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from portside.doctor.importers.bare import names_secret
from portside.doctor.importers.base import Remark
from portside.doctor.importers.needles import SHORTEST_SECRET
from portside.doctor.importers.reading import Expansion, check_count, read_env, read_json, read_yaml
from portside.errors import BadInput
from portside.plan.documents import broken
from portside.plan.tokens import LARGEST_SECRET

REFERENCE = re.compile(r"\$\{([^}]{1,256})\}")
_ALSO_SECRET = re.compile(r"((key|token)_\d+|password_hash|webhook_url|account_json|client_state)$", re.IGNORECASE)
# Settings whose names end like a secret's.
_PLAIN_NAME = re.compile(r"(?:record|session|public|project)_key", re.IGNORECASE)
# A variable of a skill's may have any name, so one with a value like a key is taken for one.
_LIKE_A_KEY = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[A-Za-z0-9_+=-][A-Za-z0-9_+=/.:-]{23,}")
_OPEN_NAME = re.compile(r"_(?:IDS?|USERS|CHANNELS?|CHATS|ROOMS?|MODEL|IMAGE|NAME|HOST|SUBSCRIPTION)$|_HOME_")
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


def table(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def text(value: Any) -> str:
    """A setting as a variable would spell it. One that names an unset variable is empty."""
    if isinstance(value, list):
        return ",".join(filter(None, map(text, value)))
    if value is None or isinstance(value, dict):
        return ""
    spelled = str(value).lower() if isinstance(value, bool) else str(value).strip()
    return "" if REFERENCE.search(spelled) else spelled


def names_a_secret(name: object) -> bool:
    return (names_secret(str(name)) or bool(_ALSO_SECRET.search(str(name)))) and not _PLAIN_NAME.fullmatch(str(name))


class Install:
    def __init__(self, path: Path, shell: Mapping[str, str], *, is_profile: bool) -> None:
        self.path = path
        self.is_profile = is_profile
        self.user_home = Path(shell.get("HOME") or Path.home())
        self.remarks: dict[Remark, None] = {}
        self.secrets: set[str] = set()
        # The variables that were looked at, so that the others can be reported.
        self.used: set[str] = set()
        self.shell = shell
        self._expansion = Expansion(path / "config.yaml")
        self.dotenv = _read_dotenv(path / ".env", shell)
        self.config = self._read_config()
        self.legacy = self.document(path / "gateway.json")
        self.auth = self.document(path / "auth.json")
        # The second file holds the token of a password manager.
        for name, value in (*self.dotenv.items(), *_read_dotenv(path / ".op.env", shell).items()):
            self._note_variable(name, value)
        self.note_secrets([self.config, self.legacy])
        for pattern in _SECRET_FILES:
            for file in sorted(path.glob(pattern)):
                if not file.name.endswith((".sync.json", ".context-tokens.json")):
                    self.note_secrets(self.document(file))

    def remark(self, remark: Remark) -> None:
        self.remarks[remark] = None

    def warn(self, message: str, channel: str | None = None) -> None:
        self.remark(Remark("warning", message, channel))

    def variable(self, name: str) -> str:
        self.used.add(name)
        if name in self.dotenv:
            return self.dotenv[name].strip()
        if value := self.shell.get(name, "").strip():
            self._note_variable(name, value)
            self.warn(f"{name} is not in its .env, so it was taken from this shell.")
        return value

    def document(self, path: Path) -> dict[Any, Any]:
        """A JSON file that Hermes can do without. A damaged one is reported, and costs only itself."""
        try:
            return table(read_json(path)) if path.exists() else {}
        except BadInput as error:
            self.remark(Remark("failed", error.text))
            return {}

    def host_path(self, value: str) -> Path:
        return self.user_home / value[2:] if value == "~" or value.startswith("~/") else Path(value)

    def holds_secret(self, value: str) -> bool:
        return any(secret in value for secret in self.secrets)

    def masked(self, message: str) -> str:
        for secret in sorted(self.secrets, key=len, reverse=True):
            message = message.replace(secret, "***")
        return message

    def note_secrets(self, document: Any, name: object = "") -> None:
        if isinstance(document, dict):
            for key, value in document.items():
                if name in ("env", "headers") and isinstance(value, str):
                    self._note_variable(str(key), value)
                self.note_secrets(value, key)
        elif isinstance(document, list):
            for before, value in zip([name, *document], document, strict=False):
                # A program's arguments: `--token VALUE`.
                self.note_secrets(value, before if isinstance(before, str) and before.startswith("--") else name)
        elif isinstance(document, str):
            self._keep(part for found in _URL_SECRET.findall(document) for part in found)
            if names_a_secret(name):
                self._keep([document, document.removeprefix("Bearer ")])
                self._keep(() if document.startswith("{") else document.split(","))

    def _note_variable(self, name: str, value: str) -> None:
        self.note_secrets(value, name)
        if _LIKE_A_KEY.fullmatch(value) and "://" not in value and not _OPEN_NAME.search(name):
            self._keep([value])

    def _keep(self, values: Iterable[str]) -> None:
        # A word such as `lm-studio` stands in where no key is needed, and a key file is named by its path.
        for value in map(text, values):
            if len(value) >= SHORTEST_SECRET and not re.fullmatch(r"~?/[^+=]*\.\w+|lm-studio|no-key-required", value):
                self.secrets.add(value)
                check_count(self.secrets, self.path)

    def _read_config(self) -> dict[Any, Any]:
        file = self.path / "config.yaml"
        document = read_yaml(file) if file.exists() else None
        if not isinstance(document, dict | None):
            raise BadInput(f"{file} is not a mapping of `name: value`.", "Mend it, or restore it from a backup.")
        return table(self._expanded(document))

    def _expanded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._expanded(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._expanded(item) for item in value]
        if isinstance(value, str):
            return REFERENCE.sub(lambda found: self._expansion.of(self.variable(found[1])) or found[0], value)
        return value if isinstance(value, int | float | None) else str(value)


def _read_dotenv(path: Path, shell: Mapping[str, str]) -> dict[str, str]:
    """With `${NAME}` expanded, as Hermes does."""
    from dotenv.variables import parse_variables

    values: dict[str, str] = {}
    known, expansion = ChainMap(values, dict(shell)), Expansion(path)
    for line in read_env(path) if path.exists() else ():
        if line.value is None:
            continue
        if not line.name:
            # Hermes passes over such a line. It may hold an allowlist, or a secret that would then be copied.
            raise broken(line.number, line.width + 1).of(path)
        value = line.value
        if len(value) <= LARGEST_SECRET and "}" in value:
            value = "".join(expansion.of(atom.resolve(known)) for atom in parse_variables(value))
        if len(value) > LARGEST_SECRET:
            raise BadInput(f"{line.name[:80]} in {path} is over the limit of 16 KiB.", "Shorten it, or take it out.")
        values[line.name] = value
    return values
