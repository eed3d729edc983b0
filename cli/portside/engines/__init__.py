"""An engine is a folder here with an `open_engine` function."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from portside.errors import BadInput

if TYPE_CHECKING:
    from portside.engines.base import Engine
    from portside.plan.sandbox import Placement

_FOLDERS = {"bubblewrap": "bubblewrap", "podman": "container", "docker": "container", "kubernetes": "kubernetes"}
IDS = tuple(_FOLDERS)
# Tried in this order when none is named. A cluster is only ever used by name.
LOCAL = IDS[:3]
DEFAULT = IDS[0]


def get(engine_id: str, home: Path, placement: "Placement | None" = None) -> "Engine":
    """`home` is Portside's state folder, where an engine may keep what it has to keep on this host."""
    from portside.plan.sandbox import Placement

    if engine_id not in IDS:
        raise BadInput("Portside has no engine of that name.", f"Use one of: {', '.join(IDS)}.")
    module = import_module(f"{__name__}.{_FOLDERS[engine_id]}")
    engine: Engine = module.open_engine(engine_id, home, placement or Placement())
    return engine
