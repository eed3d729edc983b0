"""One sandbox under examination: what its checks share."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from portside import agents
from portside.doctor.crew import CALL_SECONDS, Crew, NoTimeLeft, Pending, TimedOut
from portside.doctor.findings import Finding
from portside.engines.base import Observation, ResidentEngine
from portside.errors import Failure, TlsFailure, Unreachable
from portside.flows import bake, host, placing, runtime
from portside.flows.context import Context
from portside.net import Http, add_start_hint
from portside.net.uplink import certificates_in
from portside.plan.sandbox import Sandbox
from portside.plan.values import covers
from portside.spec import ChannelHealth
from portside.store import Checkup
from portside.supervisor import control, observe, surroundings, wiring

Health = Mapping[str, ChannelHealth]


class Patient:
    def __init__(self, context: Context, store: Checkup, sandbox: Sandbox, crew: Crew, *, offline: bool) -> None:
        self.context, self.site, self.store, self.sandbox = context, context.site, store, sandbox
        self.name, self.record, self.offline = sandbox.name, sandbox.record, offline
        self.built = sandbox.record.phase == "built"
        self._report: Pending[control.Report | None] | None = None
        self._health: Pending[Health | None] | None = None
        self.resident: ResidentEngine | None = None
        # The engine's own check says why it cannot be opened.
        with suppress(Failure):
            self.resident = placing.resident(self.site, sandbox)
        self._observation: Pending[Observation] | None = None
        self._image: Pending[str] | None = None
        self._supervised: Pending[control.Report | None] | None = None
        if self.resident and self.built:
            self._supervised = crew.begin(partial(control.status, self.site.folder(sandbox)))
            self._observation = crew.begin(partial(self.resident.observe, sandbox.instance))
            self._image = crew.begin(partial(self._find_image, self.resident))
        if self.built:
            self._report = crew.begin(lambda: observe.state_of(self.site, sandbox)[1])
        if self.built and self.record.running and agents.find(sandbox.agent):
            self._health = crew.begin(lambda: observe.health_of(self.site, sandbox))

    def _find_image(self, engine: ResidentEngine) -> str:
        sandbox = self.sandbox
        agent, version = agents.get(sandbox.agent), runtime.version_of(sandbox)
        return engine.find_image(bake.recipe_for(self.site, agent, version, runtime.planned_channels(sandbox)))

    def ask_image(self) -> str | None:
        """The one that a start would use. Empty if that has to be built, and None if the engine gave no answer."""
        with suppress(*CALL_FAILURES):
            return self._image.get() if self._image else None
        return None

    @cached_property
    def observation(self) -> Observation | None:
        """The word of an engine that runs it. None if there is none, or it gave no answer."""
        with suppress(*CALL_FAILURES):
            return self._observation.get() if self._observation else None
        return None

    def is_supervised(self) -> bool:
        """One that hangs is there too, and the sandbox's own check says so."""
        with suppress(*CALL_FAILURES):
            return bool(self._supervised and self._supervised.get())
        return True

    def ask_supervisor(self) -> control.Report | None:
        return self._report.get() if self._report else None

    def ask_agent(self) -> Health | None:
        return self._health.get() if self._health else None

    @cached_property
    def report(self) -> control.Report | None:
        """For the other checks. That of the sandbox says why there is none."""
        with suppress(Exception):
            return self.ask_supervisor()
        return None

    @cached_property
    def health(self) -> Health | None:
        with suppress(Exception):
            return self.ask_agent() if self.report and self.report.agent == "running" else None
        return None

    @cached_property
    def sightings(self) -> list[dict[str, Any]]:
        return control.sightings(self.site.folder(self.sandbox), self.report) if self.built else []

    def has_secret(self, digest: str | None) -> bool:
        return self.store.has_secret(self.sandbox.id, digest)

    @property
    def lost_proxy(self) -> bool:
        return bool(self.record.surroundings.proxy) and not self.has_secret(self.record.surroundings.proxy)

    @property
    def lost_ca(self) -> bool:
        path = self.record.surroundings.ca_file
        return bool(path) and not certificates_in(Path(path))

    @property
    def takes_shell(self) -> bool:
        """An import remembers nothing, so its first start will take the shell's way out."""
        return not (self.built or self.record.surroundings.proxy or self.record.surroundings.ca_file)

    def http(self) -> Http:
        """The way out that its agent has, whatever this shell says."""
        if self.takes_shell:
            return replace(host.http_for(self.context, self.sandbox), timeout=CALL_SECONDS)
        return Http(surroundings.uplink_of(self.site, self.sandbox), CALL_SECONDS)

    def may_call(self) -> bool:
        return not (self.offline or self.lost_proxy or self.lost_ca)

    def denied(self, area: str, owner: str) -> Finding | None:
        """Doctor's own calls do not pass the sandbox's proxy, so they would not show this."""
        rules = wiring.needed_rules(self.sandbox) if self.record.denied_hosts else []
        needed = next((rule.host for rule in rules if rule.owner == owner), "")
        if entry := next((each for each in self.record.denied_hosts if covers(each, needed)), None):
            message = f"{needed} is blocked by the sandbox's own rules."
            return Finding(
                f"{area}.unreachable", "error", message, f"Run `portside network allow {self.name} '{entry}'`."
            )
        return None

    def no_answer(self, area: str, provider: str, error: Exception | None) -> Finding:
        """The finding of a call that was not made, or that did not get through."""
        if isinstance(error, TimedOut):
            error = Unreachable(f"Could not reach {provider}: the call timed out.", "Check the network.")
        if isinstance(error, TlsFailure | Unreachable):
            remedy = error.remedy if "portside" in error.remedy else add_start_hint(error.remedy, self.name)
            finding_id = f"{area}.tls" if isinstance(error, TlsFailure) else f"{area}.unreachable"
            return Finding(finding_id, "error", error.message, remedy)
        if isinstance(error, Failure):
            return Finding(f"{area}.provider-error", "warning", error.message, error.remedy)
        if isinstance(error, NoTimeLeft):
            message = f"There was no time left to ask {provider}."
            return Finding(f"{area}.unchecked", "unchecked", message, f"Run `portside doctor {self.name}`.")
        reason = " (--offline)." if self.offline else ": see the other findings."
        return Finding(f"{area}.unchecked", "unchecked", f"{provider} was not asked{reason}")


# What a call may end in, short of a crash. A secret that cannot be opened is a finding of the store's.
CALL_FAILURES = (Failure, TimedOut, NoTimeLeft, PermissionError)
