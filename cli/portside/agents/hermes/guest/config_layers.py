"""Ranks Hermes's settings: Portside's defaults, then what Hermes has saved, then the overrides, then the plan.

The last two are Hermes's managed config. Parts of Hermes read only config.yaml in its home, so that file holds all
four, and a note of what Portside put there. Whatever else it holds was saved.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

STATE = Path(os.environ["HERMES_HOME"])
MANAGED = Path(os.environ["HERMES_MANAGED_DIR"])
GUEST_CONFIG = json.loads((MANAGED.parent / "guest-config.json").read_text())
# The note is in the file itself, so that no crash, snapshot or backup can separate the two.
NOTE = "_portside"
# A config without the note is from an import or from release 0.3.0, where only these sections were Hermes's own.
_LEGACY_SECTIONS = ("onboarding", "command_allowlist", "mcp_servers", "plugins", "skills")
# Release 0.3.0 listed here which entries of those sections came from the overrides.
_LEGACY_OVERRIDES = STATE / ".overridden.yaml"
# Hermes moves this key when it saves.
_MOVED_KEYS = {("max_turns",): ("agent", "max_turns")}

Keys = tuple[Any, ...]
Settings = dict[Keys, Any]


def load_yaml(path: Path) -> dict[Any, Any]:
    """Return the mapping in a YAML file, or an empty one if the file is missing or damaged."""
    try:
        document = yaml.safe_load(path.read_bytes())
        # An alias can make a document that holds itself.
        flatten(document)
    except (OSError, yaml.YAMLError, ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def flatten(document: Any, keys: Keys = ()) -> Settings:
    if not isinstance(document, dict):
        return {keys: document}
    return {path: leaf for key, value in document.items() for path, leaf in flatten(value, (*keys, key)).items()}


def _nest(*layers: Settings) -> dict[Any, Any]:
    document: dict[Any, Any] = {}
    for layer in layers:
        for (*parents, last), value in layer.items():
            table = document
            for key in parents:
                if not isinstance(table.get(key), dict):
                    table[key] = {}
                table = table[key]
            table[last] = value
    return document


def join_keys(keys: Keys) -> str:
    return ".".join(map(str, keys))


def overlaps(keys: Keys, others: Settings | list[Keys]) -> bool:
    return any(keys[: len(other)] == other[: len(keys)] for other in others)


def is_locked(keys: Keys) -> bool:
    """Return whether the setting is about admission, channels or the model, which Hermes cannot save."""
    return bool(re.fullmatch(GUEST_CONFIG["locked_pattern"], join_keys(keys), re.DOTALL))


def _is_non_numeric(value: Any) -> bool:
    return isinstance(value, dict | list) or (isinstance(value, str) and value.isalpha() and value != "auto")


def find_type_errors(config: dict[str, Any], defaults: dict[str, Any], path: str = "") -> Iterator[str]:
    """Yield an error for each setting of the wrong type. Hermes has no schema, and fails only when it uses one."""
    for key, value in config.items():
        default = defaults.get(key)
        if isinstance(default, dict) and isinstance(value, dict):
            yield from find_type_errors(value, default, f"{path}{key}.")
        elif isinstance(default, dict) and value is not None:
            yield f"{path}{key}: must be a mapping"
        elif type(default) in (int, float) and _is_non_numeric(value):
            yield f"{path}{key}: must be a number"


def find_type_error(keys: Keys, value: Any) -> str | None:
    from hermes_cli.config import DEFAULT_CONFIG

    return next(find_type_errors(_nest({keys: value}), {"plugins": {}, "mcp_servers": {}} | DEFAULT_CONFIG), None)


def _read_saved() -> Settings:
    config = load_yaml(STATE / "config.yaml")
    try:
        note = config.pop(NOTE)
        managed, defaults = [tuple(keys) for keys in note["managed"]], flatten(note["defaults"])
    except (LookupError, TypeError):
        config = {key: value for key, value in config.items() if key in _LEGACY_SECTIONS}
        managed, defaults = list(flatten(load_yaml(_LEGACY_OVERRIDES))), {}
    managed += [moved for keys, moved in _MOVED_KEYS.items() if keys in managed]
    return {
        keys: value
        for keys, value in flatten(config).items()
        if not (overlaps(keys, managed) or (keys, value) in defaults.items() or is_locked(keys))
        if value is not None and not find_type_error(keys, value)
    }


def render_config() -> dict[Any, Any]:
    """Return the config.yaml for this start."""
    rendered, managed = load_yaml(MANAGED / "rendered.yaml"), flatten(load_yaml(MANAGED / "config.yaml"))
    saved = {keys: value for keys, value in _read_saved().items() if not overlaps(keys, managed)}
    defaults = {
        keys: value for keys, value in flatten(rendered).items() if keys not in managed and not overlaps(keys, saved)
    }
    note = {"managed": [list(keys) for keys in managed], "defaults": _nest(defaults)}
    # Through JSON, the note shares no object with the settings, which YAML would write as an alias.
    return _nest(defaults, saved, managed) | {NOTE: json.loads(json.dumps(note, default=str))}
