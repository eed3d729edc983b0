"""Puts back what the plan decides, whatever the agent has written in its home since the last start."""

import io
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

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


def require_patches() -> None:
    """Exit unless Portside's patches fit this Hermes. The pinned version is locked by hash, and tested."""
    check = [sys.executable, "-IB", str(Path(__file__).with_name("check_patches.py"))]
    if not ORDER["is_pinned"] and subprocess.run(check, check=False).returncode:
        sys.exit(os.EX_CONFIG)


def prepare() -> None:
    (STATE / "workspace").mkdir(parents=True, exist_ok=True)
    for name in _DISCARDED:
        _remove(STATE / name)
    _write(STATE / ".env", _own_variables())
    follow_model = runpy.run_path(str(Path(__file__).with_name("model_switch.py")))["follow_model"]
    layers, config = runpy.run_path(str(Path(__file__).with_name("config_layers.py"))), STATE / "config.yaml"
    follow_model(layers["load"](config).get("model"), _write)
    if _read(config).strip() and not layers["load"](config):
        _write(STATE / "config.yaml.damaged", _read(config))
        print("~/.hermes/config.yaml is damaged, so its saved settings are not used. It is now config.yaml.damaged.")
    _write(config, yaml.safe_dump(layers["render_config"](), sort_keys=False))
    for name in ORDER["patches"]:
        runpy.run_path(str(Path(__file__).with_name(name)))
