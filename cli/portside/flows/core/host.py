"""Checks that this host has the memory and disk space for a sandbox."""

import os
import shutil
from pathlib import Path

from portside.agents.base import Agent
from portside.agents.cache import AgentCache
from portside.engines.base import Engine
from portside.errors import Failure
from portside.flows.core.context import Context

STATE_MB = 200
_MEMINFO = Path("/proc/meminfo")
_MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def require_resources(context: Context, agent: Agent, engine: Engine, version: str) -> None:
    """Raise if memory or disk space is short. An engine that runs images may have its own disk and memory."""
    if engine.uses_host_memory():
        require_memory(agent)
    else:
        engine.require_memory(agent.name, agent.memory_mb)
    require_space(context.services.store.home, STATE_MB, "PORTSIDE_HOME")
    if not engine.uses_images:
        require_install_space(context, agent, version)


def require_memory(agent: Agent) -> None:
    if (memory_mb := _read_memory_mb()) < agent.memory_mb:
        summary = f"{agent.name} needs about {agent.memory_mb} MB of memory, and this host has {memory_mb} MB."
        raise Failure(summary, "Add memory or swap, or choose a lighter agent: see `portside agents list`.")


def require_install_space(context: Context, agent: Agent, version: str) -> None:
    if not agent.is_installed(AgentCache(context.services.cache), version, ()):
        require_space(context.services.cache, agent.disk_mb, "PORTSIDE_CACHE")


def get_free_mb(folder: Path) -> int:
    return shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free >> 20


def require_space(folder: Path, needed_mb: int, variable: str) -> None:
    if (free := get_free_mb(folder)) < needed_mb:
        summary = f"Portside needs {needed_mb} MB of free disk, and has {free} MB."
        remedy = f"Free some space, or set {variable} to a folder on a larger disk."
        raise Failure(summary, remedy, detail=f"The folder is {folder}.")


def _read_memory_mb() -> int:
    """Return this host's memory, capped by its cgroup's limit, plus swap."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in _MEMORY_LIMITS:
        if limit.exists() and (text := limit.read_text().strip()).isdigit():
            total = min(total, int(text))
    if _MEMINFO.exists():
        total += sum(int(line.split()[1]) << 10 for line in _MEMINFO.read_text().splitlines() if "SwapTotal" in line)
    return total >> 20
