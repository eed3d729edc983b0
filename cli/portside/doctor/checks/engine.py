"""Checks the engines that sandboxes use, and looks there for leftover resources with Portside's labels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from portside import engines
from portside.doctor.findings import Finding, report_failure
from portside.doctor.pool import DeadlinePool, TaskSkipped, TaskTimeout
from portside.domain.sandbox import EngineConfig, Sandbox, get_instance_name
from portside.domain.wording import join_names
from portside.engines.base import Engine, EngineResource
from portside.errors import EngineUnreachable, Failure
from portside.store import StoreInspector


@dataclass(frozen=True, order=True)
class EngineKey:
    """An engine and a sandbox's saved settings for it. With no settings, this shell's defaults apply."""

    engine: str
    settings: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_sandbox(cls, sandbox: Sandbox) -> "EngineKey":
        return cls(sandbox.engine, tuple(sorted(sandbox.record.engine_config.settings.items())))


class EngineChecks:
    """Starts all calls to the engines in parallel. `name` limits them to that sandbox's engine."""

    def __init__(
        self, store: StoreInspector, sandboxes: Sequence[Sandbox], name: str | None, pool: DeadlinePool
    ) -> None:
        self._store, self._name = store, name
        self._used = sorted({EngineKey.from_sandbox(each) for each in sandboxes if each.has_engine})
        local = list(map(EngineKey, engines.LOCAL))
        undecided = not sandboxes or not all(each.has_engine for each in sandboxes)
        self._candidates = local if undecided else []
        # Orphans may well be on an engine that no sandbox uses any more.
        unused = [each for each in local if name is None and each.engine not in {key.engine for key in self._used}]
        opened = {key: self._open(key) for key in {*self._used, *self._candidates, *unused}}
        self._probes = {key: pool.submit(partial(_probe, opened[key])) for key in {*self._used, *self._candidates}}
        self._findings: dict[EngineKey, Finding] = {}
        self._listings = {
            key: pool.submit(engine.list_resources)
            for key in (*self._used, *unused)
            if not isinstance(engine := opened[key], Failure) and (key in self._used or engine.may_hold_leftovers())
        }

    def _open(self, key: EngineKey) -> Engine | Failure:
        """Open an engine on the main thread, since threads that import a package together can see it half loaded."""
        try:
            return engines.get(key.engine, self._store.home, EngineConfig(dict(key.settings)))
        except Failure as failure:
            return failure

    def _get_finding(self, key: EngineKey) -> Finding:
        if key not in self._findings:
            self._findings[key] = self._await_probe(key)
        return self._findings[key]

    def _await_probe(self, key: EngineKey) -> Finding:
        try:
            self._probes[key].get()
        except EngineUnreachable as failure:
            return report_failure("engine.unreachable", failure)
        except Failure as failure:
            return report_failure("engine.unusable", failure)
        except (TaskTimeout, TaskSkipped):
            return Finding("engine.unchecked", "unchecked", f"{key.engine} gave no answer in time.", "Try again.")
        return Finding("engine.ok", "ok", f"{key.engine} can make a sandbox.")

    def is_broken_for(self, sandbox: Sandbox) -> bool:
        with suppress(Exception):
            return self._get_finding(EngineKey.from_sandbox(sandbox)).severity == "error"
        return False

    def check(self) -> Iterator[Finding]:
        found = list(map(self._get_finding, self._used))
        if self._candidates:
            candidates = {key.engine: self._get_finding(key) for key in self._candidates}
            # The candidates' row already names each engine that works.
            found = [each for each in found if each.severity != "ok" or each not in candidates.values()]
            found.append(_check_candidates(candidates))
        yield from dict.fromkeys(found)

    def check_instances(self) -> Iterator[Finding]:
        """Report orphans and duplicates. They have no fix, since a volume may be the only copy of an agent's home."""
        found: list[Finding] = []
        for key, listing in self._listings.items():
            # The engine's own check says why it gives no answer.
            with suppress(Failure, TaskTimeout, TaskSkipped):
                found += _find_strays(key.engine, listing.get(), self._store, self._name)
        yield from dict.fromkeys(found)


def _probe(engine: Engine | Failure) -> None:
    if isinstance(engine, Failure):
        raise engine
    engine.check_host()


def _check_candidates(findings: Mapping[str, Finding]) -> Finding:
    """Where no engine has been chosen, one that works is enough."""
    working, silent, broken = (
        [engine_id for engine_id, finding in findings.items() if finding.severity == severity]
        for severity in ("ok", "unchecked", "error")
    )
    if working:
        others = f" {join_names(broken)} cannot." if broken else ""
        others += f" {join_names(silent)} gave no answer in time." if silent else ""
        return Finding("engine.ok", "ok", f"{join_names(working)} can make a sandbox.{others}")
    if silent:
        return findings[silent[0]]
    detail = "\n".join(f"{engine_id}: {finding.message}" for engine_id, finding in findings.items())
    remedies = "".join(f"\n{engine_id}: {finding.remedy}" for engine_id, finding in findings.items())
    remedy = f"Get one of them to work.{remedies}"
    return Finding("engine.unusable", "error", "No engine works here.", remedy, detail=detail)


def _find_strays(
    engine_id: str, resources: Sequence[EngineResource], store: StoreInspector, name: str | None
) -> Iterator[Finding]:
    by_instance = defaultdict(list)
    for resource in resources:
        by_instance[resource.instance].append(resource)
    if not by_instance:
        return
    # Read after the listing, since a sandbox is committed before its instance is made.
    sandboxes, fault = store.scan()
    owners = {sandbox.instance: sandbox for sandbox in sandboxes}
    restoring = set(map(get_instance_name, store.restores.list_pending()))
    for instance, owned in sorted(by_instance.items()):
        owner = owners.get(instance)
        if owner is None:
            if name is None and not fault and instance not in restoring:
                yield _report_orphan(f"On {engine_id}, no sandbox owns", owned)
        elif name not in (None, owner.name) or owner.job or store.is_changing(owner.name):
            continue
        elif owner.engine == engine_id:
            yield from _find_duplicates(owner, owned)
        elif not _may_be_same_engine(engine_id, owner.engine):
            yield _report_orphan(f"{owner.name} is on {owner.engine}, but {engine_id} still has", owned)


def _may_be_same_engine(*engine_ids: str) -> bool:
    """One container engine can answer under the other's name, and then nothing was left behind."""
    return all(each in engines.LOCAL and each != engines.DEFAULT for each in engine_ids)


def _report_orphan(prefix: str, resources: Sequence[EngineResource]) -> Finding:
    # What runs goes first, since storage that is in use cannot be removed.
    resources = sorted(resources, key=lambda resource: (resource.role not in ("agent", "proxy"), resource.name))
    loss = ", with the agent's files" if any(resource.role == "storage" for resource in resources) else ""
    message = f"{prefix} {join_names([resource.name for resource in resources])}."
    removals = tuple(resource.remove_command for resource in resources)
    return Finding("engine.orphan", "warning", message, f"To delete that for good{loss}:", commands=removals)


def _find_duplicates(owner: Sandbox, resources: Sequence[EngineResource]) -> Iterator[Finding]:
    for role in ("agent", "proxy"):
        same = [resource for resource in resources if resource.role == role]
        if len(same) > 1:
            message = f"The sandbox has more than one {role}: {join_names([resource.name for resource in same])}."
            remedy = f"Remove them, which keeps the agent's files, then run `portside start {owner.name}`:"
            removals = tuple(resource.remove_command for resource in same)
            yield Finding("engine.duplicate", "error", message, remedy, (owner.name,), commands=removals)
