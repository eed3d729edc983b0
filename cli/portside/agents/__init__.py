"""An agent is a folder here with an `AGENT` object, or the same in a package with a `portside.agents` entry point."""

import contextlib
import functools
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from portside.errors import UsageError

if TYPE_CHECKING:
    from portside.agents.base import Agent

DEFAULT = "openclaw"


@functools.cache
def _list_built_in() -> list[str]:
    return sorted((p.parent.name for p in Path(__file__).parent.glob("*/__init__.py")), key=lambda n: (n != DEFAULT, n))


def _find_external() -> dict[str, str]:
    """Read again once a package is installed or removed, and not for each of a thousand sandboxes."""
    changed = []
    for place in sys.path:
        with contextlib.suppress(OSError):
            changed.append((place, Path(place).stat().st_mtime_ns))
    return _read_entry_points(tuple(changed))


@functools.lru_cache(maxsize=1)
def _read_entry_points(_cache_key: object) -> dict[str, str]:
    from importlib.metadata import entry_points

    return {entry.name: entry.module for entry in entry_points(group="portside.agents")}


def find_package_paths(agent_id: str) -> tuple[Path, ...]:
    """The code and the metadata folder of an agent that is not built in."""
    from importlib.metadata import entry_points

    if agent_id in _list_built_in():
        return ()
    *_, entry = entry_points(group="portside.agents", name=agent_id)
    top = import_module(entry.module.partition(".")[0])
    code = [Path(place) for place in getattr(top, "__path__", None) or [str(top.__file__)]]
    beside = Path(str(entry.dist.locate_file(""))).glob("*-info/entry_points.txt") if entry.dist else ()
    return (*code, *(file.parent for file in sorted(beside) if _declares_agent(file.parent, entry.name)))


def _declares_agent(metadata: Path, agent_id: str) -> bool:
    from importlib.metadata import Distribution

    return agent_id in Distribution.at(metadata).entry_points.select(group="portside.agents").names


def list_ids() -> list[str]:
    return [*_list_built_in(), *_find_external()]


def find(agent_id: str) -> "Agent | None":
    module = f"{__name__}.{agent_id}" if agent_id in _list_built_in() else _find_external().get(agent_id)
    return import_module(module).AGENT if module else None


def get(agent_id: str) -> "Agent":
    agent = find(agent_id.strip().lower())
    if agent is None:
        raise UsageError("Portside cannot run that agent.", f"Use one of: {', '.join(list_ids())}.")
    return agent
