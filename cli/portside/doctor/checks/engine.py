"""The engines that sandboxes use, and what carries this Portside's labels there."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from portside import engines
from portside.doctor.crew import Crew, NoTimeLeft, TimedOut
from portside.doctor.findings import Finding, error_of, some_of
from portside.engines.base import Engine, Found, ResidentEngine
from portside.errors import EngineUnreachable, Failure
from portside.plan.sandbox import Placement, Sandbox, instance_of
from portside.store import Checkup


@dataclass(frozen=True, order=True)
class Place:
    """An engine as a sandbox remembers it. With no settings, as this shell finds it."""

    engine: str
    settings: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, sandbox: Sandbox) -> "Place":
        return cls(sandbox.engine, tuple(sorted(sandbox.record.placement.settings.items())))


class Engines:
    """Begins every question to an engine at once. `name` narrows them to that sandbox's."""

    def __init__(self, store: Checkup, sandboxes: Sequence[Sandbox], name: str | None, crew: Crew) -> None:
        self._store, self._name = store, name
        self._used = sorted({Place.of(each) for each in sandboxes if each.record.footing != "any"})
        local = list(map(Place, engines.LOCAL))
        undecided = not sandboxes or any(each.record.footing == "any" for each in sandboxes)
        self._offered = local if undecided else []
        # Orphans may well be on an engine that no sandbox uses any more.
        unused = [each for each in local if name is None and each.engine not in {place.engine for place in self._used}]
        opened = {place: self._open(place) for place in {*self._used, *self._offered, *unused}}
        self._trials = {place: crew.begin(partial(_try, opened[place])) for place in {*self._used, *self._offered}}
        self._verdicts: dict[Place, Finding] = {}
        self._surveys = {
            place: crew.begin(engine.survey)
            for place in (*self._used, *unused)
            if isinstance(engine := opened[place], ResidentEngine)
        }

    def _open(self, place: Place) -> Engine | Failure:
        """Not in a thread, since threads that import one package at once can see it half made."""
        try:
            return engines.get(place.engine, self._store.home, Placement(dict(place.settings)))
        except Failure as failure:
            return failure

    def _verdict(self, place: Place) -> Finding:
        if place not in self._verdicts:
            self._verdicts[place] = self._await_trial(place)
        return self._verdicts[place]

    def _await_trial(self, place: Place) -> Finding:
        try:
            self._trials[place].get()
        except EngineUnreachable as failure:
            return error_of("engine.unreachable", failure)
        except Failure as failure:
            return error_of("engine.unusable", failure)
        except (TimedOut, NoTimeLeft):
            return Finding("engine.unchecked", "unchecked", f"{place.engine} gave no answer in time.", "Try again.")
        return Finding("engine.ok", "ok", f"{place.engine} can make a sandbox.")

    def fails(self, sandbox: Sandbox) -> bool:
        with suppress(Exception):
            return self._verdict(Place.of(sandbox)).severity == "error"
        return False

    def check(self) -> Iterator[Finding]:
        found = list(map(self._verdict, self._used))
        if self._offered:
            found.append(_choice({place.engine: self._verdict(place) for place in self._offered}))
        yield from dict.fromkeys(found)

    def check_instances(self) -> Iterator[Finding]:
        """Nothing here has a fix: an orphan's volume may be the only copy of an agent's home."""
        found: list[Finding] = []
        for place, survey in self._surveys.items():
            # The engine's own check says why it gives no answer.
            with suppress(Failure, TimedOut, NoTimeLeft):
                found += _strays(place.engine, survey.get(), self._store, self._name)
        yield from dict.fromkeys(found)


def _try(engine: Engine | Failure) -> None:
    if isinstance(engine, Failure):
        raise engine
    engine.check_host()


def _choice(verdicts: Mapping[str, Finding]) -> Finding:
    """Where no engine has been chosen, one that works is enough."""
    working, silent, broken = (
        [engine_id for engine_id, verdict in verdicts.items() if verdict.severity == severity]
        for severity in ("ok", "unchecked", "error")
    )
    if working:
        others = f" {some_of(broken)} cannot." if broken else ""
        others += f" {some_of(silent)} gave no answer in time." if silent else ""
        return Finding("engine.ok", "ok", f"{some_of(working)} can make a sandbox.{others}")
    if silent:
        return verdicts[silent[0]]
    reasons = [f"{engine_id}: {verdict.message}" for engine_id, verdict in verdicts.items()]
    remedies = [f"{engine_id}: {verdict.remedy}" for engine_id, verdict in verdicts.items()]
    return Finding(
        "engine.unusable",
        "error",
        "\n".join(["No engine works here.", *reasons]),
        "\n".join(["Get one of them to work.", *remedies]),
    )


def _strays(engine_id: str, surveyed: Sequence[Found], store: Checkup, name: str | None) -> Iterator[Finding]:
    by_instance = defaultdict(list)
    for thing in surveyed:
        by_instance[thing.instance].append(thing)
    if not by_instance:
        return
    # Read after the survey, since an entry is committed before its instance is made.
    everyone, fault = store.survey()
    owners = {sandbox.instance: sandbox for sandbox in everyone}
    arriving = set(map(instance_of, store.restores.announced()))
    for instance, things in sorted(by_instance.items()):
        owner = owners.get(instance)
        if owner is None:
            if name is None and not fault and instance not in arriving:
                yield _orphan(f"On {engine_id}, no sandbox owns", things)
        elif name not in (None, owner.name) or owner.job or store.is_changing(owner.name):
            continue
        elif owner.engine == engine_id:
            yield from _duplicates(owner, things)
        elif not _may_be_one(engine_id, owner.engine):
            yield _orphan(f"{owner.name} is on {owner.engine}, but {engine_id} still has", things)


def _may_be_one(*engine_ids: str) -> bool:
    """One container engine can answer under the other's name, and then nothing was left behind."""
    return all(each in engines.LOCAL and each != engines.DEFAULT for each in engine_ids)


def _orphan(lead: str, things: Sequence[Found]) -> Finding:
    # What runs goes first, since storage that is in use cannot be removed.
    things = sorted(things, key=lambda thing: (thing.role not in ("agent", "proxy"), thing.name))
    loss = ", with the agent's files" if any(thing.role == "storage" for thing in things) else ""
    message = f"{lead} {some_of([thing.name for thing in things])}."
    return Finding("engine.orphan", "warning", message, f"To delete that for good{loss}:", commands=_removal(things))


def _duplicates(owner: Sandbox, things: Sequence[Found]) -> Iterator[Finding]:
    for role in ("agent", "proxy"):
        same = [thing for thing in things if thing.role == role]
        if len(same) > 1:
            yield Finding(
                "engine.duplicate",
                "error",
                f"It has more than one {role}: {some_of([thing.name for thing in same])}.",
                f"Remove them, which keeps its home, then run `portside start {owner.name}`:",
                (owner.name,),
                commands=_removal(same),
            )


def _removal(things: Sequence[Found]) -> tuple[str, ...]:
    return tuple(thing.removal for thing in things)
