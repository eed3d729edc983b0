"""An agent is a folder here with an `AGENT` object, or the same in a package with a `portside.agents` entry point."""

import contextlib
import functools
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from portside.errors import BadInput

if TYPE_CHECKING:
    from portside.agents.base import Agent

DEFAULT = "openclaw"


@functools.cache
def _built_in() -> list[str]:
    return sorted((p.parent.name for p in Path(__file__).parent.glob("*/__init__.py")), key=lambda n: (n != DEFAULT, n))


def _added() -> dict[str, str]:
    """Read again once a package is installed or removed, and not for each of a thousand sandboxes."""
    changed = []
    for place in sys.path:
        with contextlib.suppress(OSError):
            changed.append((place, Path(place).stat().st_mtime_ns))
    return _declared(tuple(changed))


@functools.lru_cache(maxsize=1)
def _declared(_changed: object) -> dict[str, str]:
    from importlib.metadata import entry_points

    return {entry.name: entry.module for entry in entry_points(group="portside.agents")}


def package_of(agent_id: str) -> tuple[Path, ...]:
    """The code and the metadata folder of an agent that is not built in."""
    from importlib.metadata import entry_points

    if agent_id in _built_in():
        return ()
    *_, entry = entry_points(group="portside.agents", name=agent_id)
    top = import_module(entry.module.partition(".")[0])
    code = [Path(place) for place in getattr(top, "__path__", None) or [str(top.__file__)]]
    beside = Path(str(entry.dist.locate_file(""))).glob("*-info/entry_points.txt") if entry.dist else ()
    return (*code, *(file.parent for file in sorted(beside) if _declares(file.parent, entry.name)))


def _declares(metadata: Path, agent_id: str) -> bool:
    from importlib.metadata import Distribution

    return agent_id in Distribution.at(metadata).entry_points.select(group="portside.agents").names


def ids() -> list[str]:
    return [*_built_in(), *_added()]


def find(agent_id: str) -> "Agent | None":
    module = f"{__name__}.{agent_id}" if agent_id in _built_in() else _added().get(agent_id)
    return import_module(module).AGENT if module else None


def get(agent_id: str) -> "Agent":
    agent = find(agent_id.strip().lower())
    if agent is None:
        raise BadInput("Portside cannot run that agent.", f"Use one of: {', '.join(ids())}.")
    return agent
