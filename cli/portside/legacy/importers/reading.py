"""Reads other tools' files, within the limits, and says where one is broken without quoting it."""

from collections.abc import Callable, Sized
from pathlib import Path
from typing import Any, TypeVar

from portside.errors import UsageError
from portside.files import read_text
from portside.parsing import documents

# Every text that is carried over or reported is searched for each of them.
_MAX_SECRETS = 2000

Parsed = TypeVar("Parsed")


def read_json(path: Path, max_values: int = documents.MAX_VALUES) -> Any:
    return _read(path, lambda text: documents.parse_json(text, max_values))


def read_json5(path: Path) -> Any:
    return _read(path, documents.parse_json5)


def read_yaml(path: Path) -> Any:
    return _read(path, documents.parse_yaml)


def read_env(path: Path) -> list[documents.EnvLine]:
    return _read(path, lambda text: list(documents.parse_env(text)))


def _read(path: Path, parse: Callable[[str], Parsed]) -> Parsed:
    # Opening a pipe would wait for ever.
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not an ordinary file.", "Check that it is the right path.")
    try:
        return parse(read_text(path))
    except documents.ParseError as error:
        raise error.to_usage_error(path) from None


def check_secret_count(secrets: Sized, path: Path) -> None:
    if len(secrets) > _MAX_SECRETS:
        raise UsageError(f"{path} is over the limit of {_MAX_SECRETS:,} secrets.", "Take out those that are not used.")


class ExpansionBudget:
    """What a config grows by as it is read. A short one can name a long variable, or a large file, over and over."""

    def __init__(self, config: Path) -> None:
        self._config, self._remaining = config, documents.MAX_TEXT_LENGTH

    def spend(self, size: int) -> None:
        self._remaining -= size
        if self._remaining < 0:
            raise documents.ParseLimitError("64 MiB, with all that it names written out").to_usage_error(self._config)

    def charge(self, value: str) -> str:
        self.spend(len(value))
        return value
