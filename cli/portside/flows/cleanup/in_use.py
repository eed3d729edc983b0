"""Finds the sandboxes that share this host's cache and engines, and the versions that each may run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from portside import agents, paths
from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.flows.core import cache_users
from portside.services import Services
from portside.store import Store


@dataclass(frozen=True)
class StateFolder:
    services: Services
    sandboxes: tuple[Sandbox, ...]

    @property
    def path(self) -> Path:
        return self.services.store.home


def read_own(services: Services) -> StateFolder:
    return StateFolder(services, tuple(services.store.list_all()))


def read_others(services: Services) -> list[StateFolder]:
    """Return the other state folders that use the cache and have sandboxes. One that cannot be read is an error."""
    homes, others = cache_users.list_homes(services.cache), []
    # A state folder of an earlier release has left no entry in the cache.
    if services.cache == paths.get_default_cache_home():
        homes.add(paths.get_default_state_home())
    for home in sorted(homes - {services.store.home}):
        try:
            others.append(read_own(Services(Store(home))))
        except Failure as failure:
            prefix = "Another state folder uses this cache, and what it needs is unknown. "
            raise failure.reword(prefix=prefix, remedy=f"With PORTSIDE_HOME={home}: {failure.remedy}") from None
    return [each for each in others if each.sandboxes]


def list_variants(sandbox: Sandbox) -> Iterator[Sandbox]:
    """Yield the sandbox at each version, and on each engine, that a start, a rollback or an undo can give it."""
    states, job, agent = [sandbox], sandbox.job, agents.find(sandbox.agent)
    if job:
        states.append(replace(sandbox.with_plan(job.previous_plan), record=job.previous_record, job=None))
    if job and job.move:
        states = [each.with_engine(end) for each in states for end in (job.move.origin, job.move.destination)]
    for state in states:
        record = state.record
        current = record.agent_version or record.first_version or (agent.pinned_version if agent else "")
        for version in dict.fromkeys([current, *(snapshot.agent_version for snapshot in record.snapshots)]):
            yield state.with_record(agent_version=version)
