"""The chat agents that Portside runs: how each is installed, configured and checked.

An agent is a folder here with an `AGENT` object, or a package with such an object and a `portside.agents` entry point.
A *mapping* turns one channel's values into an agent's settings. *Overrides* are the user's own settings for the agent.
A *patch* changes the agent's code to fit the sandbox. *Enforced* settings come from the plan, and win over overrides.
"""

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
    """Return the module of each external agent, by id. The result is cached until a folder of `sys.path` changes."""
    mtimes = []
    for folder in sys.path:
        with contextlib.suppress(OSError):
            mtimes.append((folder, Path(folder).stat().st_mtime_ns))
    return _read_entry_points(tuple(mtimes))


@functools.lru_cache(maxsize=1)
def _read_entry_points(_cache_key: object) -> dict[str, str]:
    from importlib.metadata import entry_points

    return {entry.name: entry.module for entry in entry_points(group="portside.agents")}


def find_package_paths(agent_id: str) -> tuple[Path, ...]:
    """Return the code and metadata folders of an external agent."""
    from importlib.metadata import Distribution, entry_points

    if agent_id in _list_built_in():
        return ()
    *_, entry = entry_points(group="portside.agents", name=agent_id)
    top = import_module(entry.module.partition(".")[0])
    code = [Path(folder) for folder in getattr(top, "__path__", None) or [str(top.__file__)]]
    files = Path(str(entry.dist.locate_file(""))).glob("*-info/entry_points.txt") if entry.dist else ()
    declared = {file.parent: Distribution.at(file.parent).entry_points for file in sorted(files)}
    return (*code, *(info for info, points in declared.items() if points.select(group=entry.group, name=agent_id)))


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
