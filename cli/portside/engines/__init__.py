"""An engine is a folder here with an `open_engine` function."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from portside.errors import BadInput

if TYPE_CHECKING:
    from portside.engines.base import Engine

IDS = ("bubblewrap",)
DEFAULT = IDS[0]


def get(engine_id: str, home: Path) -> "Engine":
    """`home` is Portside's state folder, where an engine may keep what it has to keep on this host."""
    if engine_id not in IDS:
        raise BadInput("Portside has no engine of that name.", f"Use one of: {', '.join(IDS)}.")
    engine: Engine = import_module(f"{__name__}.{engine_id}").open_engine(home)
    return engine
