"""The engines that run sandboxes. Each is a folder with an `open_engine` function; `base.py` has their interface."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from portside.errors import UsageError

if TYPE_CHECKING:
    from portside.domain.sandbox import EngineConfig
    from portside.engines.base import Engine

_PACKAGES = {"bubblewrap": "bubblewrap", "podman": "container", "docker": "container", "kubernetes": "kubernetes"}
IDS = tuple(_PACKAGES)
# Tried in this order when none is named. A cluster is only ever used by name.
LOCAL = IDS[:3]
DEFAULT = IDS[0]


def validate_id(engine_id: str) -> str:
    if engine_id not in IDS:
        raise UsageError("Portside has no engine of that name.", f"Use one of: {', '.join(IDS)}.")
    return engine_id


def get(engine_id: str, home: Path, config: "EngineConfig | None" = None) -> "Engine":
    """Open an engine. `home` is Portside's state folder, where the engine may keep its files on this host."""
    from portside.domain.sandbox import EngineConfig

    module = import_module(f"{__name__}.{_PACKAGES[validate_id(engine_id)]}")
    engine: Engine = module.open_engine(engine_id, home, config or EngineConfig())
    return engine
