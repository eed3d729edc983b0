"""Reads other tools' files, within the limits, and says where one is broken without quoting it."""

from collections.abc import Callable, Sized
from pathlib import Path
from typing import Any, TypeVar

from portside.errors import BadInput
from portside.files import read_text
from portside.plan import documents

# Every text that is carried over or reported is searched for each of them.
_MOST_SECRETS = 2000

Parsed = TypeVar("Parsed")


def read_json(path: Path, most: int = documents.MOST_VALUES) -> Any:
    return _read(path, lambda text: documents.parse_json(text, most))


def read_json5(path: Path) -> Any:
    return _read(path, documents.parse_json5)


def read_yaml(path: Path) -> Any:
    return _read(path, documents.parse_yaml)


def read_env(path: Path) -> list[documents.EnvLine]:
    return _read(path, lambda text: list(documents.parse_env(text)))


def _read(path: Path, parse: Callable[[str], Parsed]) -> Parsed:
    # Opening a pipe would wait for ever.
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not an ordinary file.", "Check that it is the right path.")
    try:
        return parse(read_text(path))
    except documents.Unreadable as error:
        raise error.of(path) from None


def check_count(secrets: Sized, holder: Path) -> None:
    if len(secrets) > _MOST_SECRETS:
        raise BadInput(f"{holder} is over the limit of {_MOST_SECRETS:,} secrets.", "Take out those that are not used.")


class Expansion:
    """What a config grows by as it is read. A short one can name a long variable, or a large file, over and over."""

    def __init__(self, config: Path) -> None:
        self._config, self._left = config, documents.LONGEST_TEXT

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise documents.OverLimit("64 MiB, with all that it names written out").of(self._config)

    def of(self, value: str) -> str:
        self.spend(len(value))
        return value
