"""Reads other tools' files, within the limits, and says where one is broken without quoting it."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from portside.errors import BadInput
from portside.files import read_text

DEEPEST = 64
_JSON5_PLACE = re.compile(r":(\d+) .* at column (\d+)")


def read_json(path: Path) -> Any:
    return _read(path, json.loads)


def read_json5(path: Path) -> Any:
    def loads(text: str) -> Any:
        import json5

        # Most such files are plain JSON, which is read hundreds of times faster.
        try:
            return json.loads(text)
        except ValueError:
            return json5.loads(text)

    return _read(path, loads)


def read_yaml(path: Path) -> Any:
    import yaml

    def loads(text: str) -> Any:
        try:
            return yaml.safe_load(text)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            raise (broken(path, mark.line + 1, mark.column + 1) if mark else ValueError()) from None
        except yaml.YAMLError:
            raise ValueError from None

    return _read(path, loads)


def broken(path: Path, line: int, column: int) -> BadInput:
    return BadInput(
        f"{path} is cut off or malformed at line {line}, column {column}.", "Mend it, or restore it from a backup."
    )


def _read(path: Path, loads: Callable[[str], Any]) -> Any:
    # Opening a pipe would wait for ever.
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not an ordinary file.", "Check that it is the right path.")
    too_deep = BadInput(f"{path} is over the limit of {DEEPEST} levels of nesting.", "Check that it is the right file.")
    try:
        document = loads(read_text(path))
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        raise broken(path, error.lineno, error.colno) from None
    except ValueError as error:
        if place := _JSON5_PLACE.search(str(error)):
            raise broken(path, int(place[1]), int(place[2])) from None
        raise BadInput(f"{path} is malformed.", "Mend it, or restore it from a backup.") from None
    if _deeper_than(DEEPEST, document):
        raise too_deep
    return document


def _deeper_than(limit: int, document: Any) -> bool:
    level = [document]
    for _ in range(limit + 1):
        # By identity, since YAML's aliases can name one object a billion times.
        containers = {id(each): each for each in level if isinstance(each, dict | list)}.values()
        if not containers:
            return False
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    return True
