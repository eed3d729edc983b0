"""Puts back what the plan decides, whatever the agent has written in its home since the last start."""

import io
import json
import os
import runpy
import shutil
from pathlib import Path
from typing import Any

import yaml
from dotenv.parser import parse_stream

STATE = Path(os.environ["HERMES_HOME"])
MANAGED = Path(os.environ["HERMES_MANAGED_DIR"])
ORDER = json.loads((MANAGED.parent / "order.json").read_text())
# A health report of the last run, and other ways to admit a sender or to start on other settings.
_DISCARDED = (
    "gateway_state.json",
    "gateway.pid",
    "gateway.json",
    "active_profile",
    ".op.env",
    "pairing",
    "platforms/pairing",
)
# What Hermes notes in its config as it is used: the hints that it has shown, and the commands approved for good.
_LEARNED = ("onboarding", "command_allowlist")
# Where `hermes mcp`, `hermes plugins` and `hermes skills` note what they have installed.
_INSTALLED = ("mcp_servers", "plugins", "skills")
# Which of those entries came from the overrides at the last start, so that one which is taken out there goes.
_GIVEN = STATE / ".overridden.yaml"


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").replace("\0", "")
    except OSError:
        return ""


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _write(path: Path, text: str) -> None:
    fresh = path.with_name(f"{path.name}.new")
    _remove(fresh)
    fresh.touch(0o600)
    fresh.write_text(text)
    if path.is_dir():
        _remove(path)
    fresh.replace(path)


def _is_its_own(name: str) -> bool:
    return name.isidentifier() and ("_HOME_" in name or not name.startswith(tuple(ORDER["owned"])))


def _own_variables() -> str:
    """Its skills keep their keys here, and /sethome its choice, so only the plan's variables go."""
    return "".join(
        line.original.string
        for line in parse_stream(io.StringIO(_read(STATE / ".env")))
        if not line.error
        if line.key is None or _is_its_own(line.key)
    )


def _table(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def _load(path: Path) -> dict[Any, Any]:
    try:
        return _table(yaml.safe_load(_read(path)))
    except (yaml.YAMLError, ValueError, RecursionError):
        return {}


def _write_config() -> None:
    own, earlier, managed = _load(STATE / "config.yaml"), _load(_GIVEN), _load(MANAGED / "config.yaml")
    config = {key: value for key, value in own.items() if key in _LEARNED} | managed
    given = {section: dict.fromkeys(_table(managed.get(section))) for section in _INSTALLED}
    for section in _INSTALLED:
        kept = {key: item for key, item in _table(own.get(section)).items() if key not in _table(earlier.get(section))}
        if kept:
            config[section] = kept | _table(managed.get(section))
    _write(STATE / "config.yaml", yaml.safe_dump(config, sort_keys=False))
    _write(_GIVEN, yaml.safe_dump(given, sort_keys=False))


def prepare() -> None:
    (STATE / "workspace").mkdir(parents=True, exist_ok=True)
    for name in _DISCARDED:
        _remove(STATE / name)
    _write(STATE / ".env", _own_variables())
    # Parts of Hermes read this file and not the managed one.
    _write_config()
    for name in ORDER["mends"]:
        runpy.run_path(str(Path(__file__).with_name(name)))
