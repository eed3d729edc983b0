"""Finds and reads other programs' files within limits. Errors say where a file is broken without quoting it."""

from collections.abc import Callable, Mapping, Sized
from pathlib import Path
from typing import Any, TypeVar

from portside.files import read_text
from portside.parsing import documents, pasted
from portside.parsing.documents import ParseError, ParseLimitError

# Every imported or reported text is searched for each secret, so their number is limited.
_MAX_SECRETS = 2000

Parsed = TypeVar("Parsed")


def get_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def expand_home(text: str, home: Path) -> Path:
    return home / text[2:] if text == "~" or text.startswith("~/") else Path(text)


def read_json(path: Path, max_values: int = documents.MAX_VALUES) -> Any:
    return _read(path, lambda text: documents.parse_json(text, max_values))


def read_json5(path: Path) -> Any:
    return _read(path, documents.parse_json5)


def read_yaml(path: Path) -> Any:
    return _read(path, pasted.parse_yaml)


def read_env(path: Path) -> list[documents.EnvLine]:
    return _read(path, lambda text: list(documents.parse_env(text)))


def _read(path: Path, parse: Callable[[str], Parsed]) -> Parsed:
    # Opening a pipe would block forever.
    if path.exists() and not path.is_file():
        raise ParseError("is not an ordinary file", "Check that it is the right path.").to_usage_error(path)
    text = read_text(path)
    try:
        return pasted.parse_naming_cause(text, parse)
    except ParseError as error:
        raise error.to_usage_error(path) from None


def check_secret_count(secrets: Sized, path: Path) -> None:
    if len(secrets) > _MAX_SECRETS:
        raise ParseLimitError(f"{_MAX_SECRETS:,} secrets", "Remove the unused secrets.").to_usage_error(path)


class ExpansionBudget:
    """Limits how much a config grows as it is read, since it can repeat a long variable or a large include."""

    def __init__(self, config: Path) -> None:
        self._config, self._remaining = config, documents.MAX_TEXT_LENGTH

    def spend(self, size: int) -> None:
        self._remaining -= size
        if self._remaining < 0:
            raise ParseLimitError("64 MiB, with its variables and files expanded").to_usage_error(self._config)

    def charge(self, value: str) -> str:
        self.spend(len(value))
        return value
