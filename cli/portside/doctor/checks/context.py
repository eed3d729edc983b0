"""One sandbox under examination: what its checks share."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from portside import agents
from portside.doctor.findings import Finding
from portside.doctor.pool import CALL_SECONDS, DeadlinePool, PoolTask, TaskSkipped, TaskTimeout
from portside.domain.events import ProxyEvent
from portside.domain.sandbox import Sandbox
from portside.engines.base import Engine, InstanceStatus
from portside.errors import Failure, TlsFailure, Unreachable
from portside.flows.core import host
from portside.flows.core.context import Context
from portside.flows.deploy import image_spec, prepare
from portside.launch import channel_setup, host_env
from portside.net.client import Http
from portside.net.proxy_settings import add_start_hint, read_certificates
from portside.parsing.values import matches_host
from portside.spec import ChannelHealth
from portside.store import StoreInspector
from portside.supervisor import protocol
from portside.supervisor.client import observe

HealthByChannel = Mapping[str, ChannelHealth]


class CheckContext:
    def __init__(
        self, context: Context, store: StoreInspector, sandbox: Sandbox, pool: DeadlinePool, *, offline: bool
    ) -> None:
        self.context, self.services, self.store, self.sandbox = context, context.services, store, sandbox
        self.name, self.record, self.offline = sandbox.name, sandbox.record, offline
        self.is_built = sandbox.is_built
        self._status_task: PoolTask[protocol.SupervisorStatus | None] | None = None
        self._health_task: PoolTask[HealthByChannel | None] | None = None
        self.uses_images = False
        # The engine's own check says why it cannot be opened.
        with suppress(Failure):
            engine = self.services.engine(sandbox)
            self.uses_images = engine.uses_images
        self._instance_task: PoolTask[InstanceStatus | None] | None = None
        self._image_task: PoolTask[str] | None = None
        self._supervisor_task: PoolTask[protocol.SupervisorStatus | None] | None = None
        if self.uses_images and self.is_built:
            self._supervisor_task = pool.submit(partial(protocol.query_status, self.services.folder(sandbox)))
            self._instance_task = pool.submit(partial(engine.get_status, sandbox.instance))
            self._image_task = pool.submit(partial(self._find_image, engine))
        if self.is_built:
            self._status_task = pool.submit(lambda: observe.get_state(self.services, sandbox)[1])
        if self.is_built and self.record.running and agents.find(sandbox.agent):
            self._health_task = pool.submit(lambda: observe.get_health(self.services, sandbox))

    def _find_image(self, engine: Engine) -> str:
        sandbox = self.sandbox
        agent, version = agents.get(sandbox.agent), prepare.get_version(sandbox)
        return engine.find_image(
            image_spec.build_spec(self.services, agent, version, prepare.list_image_channels(sandbox))
        )

    def get_image(self) -> str | None:
        """The one that a start would use. Empty if that has to be built, and None if the engine gave no answer."""
        with suppress(*CALL_FAILURES):
            return self._image_task.get() if self._image_task else None
        return None

    @cached_property
    def instance_status(self) -> InstanceStatus | None:
        """The word of an engine that runs it. None if there is none, or it gave no answer."""
        with suppress(*CALL_FAILURES):
            return self._instance_task.get() if self._instance_task else None
        return None

    def is_supervised(self) -> bool:
        """One that hangs is there too, and the sandbox's own check says so."""
        with suppress(*CALL_FAILURES):
            return bool(self._supervisor_task and self._supervisor_task.get())
        return True

    def get_status(self) -> protocol.SupervisorStatus | None:
        return self._status_task.get() if self._status_task else None

    def get_health(self) -> HealthByChannel | None:
        return self._health_task.get() if self._health_task else None

    @cached_property
    def status(self) -> protocol.SupervisorStatus | None:
        """For the other checks. That of the sandbox says why there is none."""
        with suppress(Exception):
            return self.get_status()
        return None

    @cached_property
    def health(self) -> HealthByChannel | None:
        with suppress(Exception):
            return self.get_health() if self.status and self.status.agent == "running" else None
        return None

    @cached_property
    def events(self) -> list[ProxyEvent]:
        return protocol.read_events(self.services.folder(self.sandbox), self.status) if self.is_built else []

    def has_secret(self, digest: str | None) -> bool:
        return self.store.has_secret(self.sandbox.id, digest)

    @property
    def proxy_missing(self) -> bool:
        return bool(self.record.host_env.proxy_hash) and not self.has_secret(self.record.host_env.proxy_hash)

    @property
    def ca_missing(self) -> bool:
        path = self.record.host_env.ca_file
        return bool(path) and not read_certificates(Path(path))

    @property
    def uses_shell_proxy(self) -> bool:
        """An import remembers nothing, so its first start will take the shell's way out."""
        return not (self.is_built or self.record.host_env.proxy_hash or self.record.host_env.ca_file)

    def build_http(self) -> Http:
        """The way out that its agent has, whatever this shell says."""
        if self.uses_shell_proxy:
            return replace(host.make_http(self.context, self.sandbox), timeout=CALL_SECONDS)
        return Http(host_env.get_proxy_settings(self.services, self.sandbox), CALL_SECONDS)

    def can_connect(self) -> bool:
        return not (self.offline or self.proxy_missing or self.ca_missing)

    def check_denied(self, area: str, owner: str) -> Finding | None:
        """Doctor's own calls do not pass the sandbox's proxy, so they would not show this."""
        rules = channel_setup.list_required_rules(self.sandbox) if self.record.denied_hosts else []
        needed = next((rule.host for rule in rules if rule.owner == owner), "")
        if entry := next((each for each in self.record.denied_hosts if matches_host(each, needed)), None):
            message = f"{needed} is blocked by the sandbox's own rules."
            return Finding(
                f"{area}.unreachable", "error", message, f"Run `portside network allow {self.name} '{entry}'`."
            )
        return None

    def report_no_answer(self, area: str, provider: str, error: Exception | None) -> Finding:
        """The finding of a call that was not made, or that did not get through."""
        if isinstance(error, TaskTimeout):
            error = Unreachable(f"Could not reach {provider}: the call timed out.", "Check the network.")
        if isinstance(error, TlsFailure | Unreachable):
            remedy = error.remedy if "portside" in error.remedy else add_start_hint(error.remedy, self.name)
            finding_id = f"{area}.tls" if isinstance(error, TlsFailure) else f"{area}.unreachable"
            return Finding(finding_id, "error", error.message, remedy)
        if isinstance(error, Failure):
            return Finding(f"{area}.provider-error", "warning", error.message, error.remedy)
        if isinstance(error, TaskSkipped):
            message = f"There was no time left to ask {provider}."
            return Finding(f"{area}.unchecked", "unchecked", message, f"Run `portside doctor {self.name}`.")
        reason = " (--offline)." if self.offline else ": see the other findings."
        return Finding(f"{area}.unchecked", "unchecked", f"{provider} was not asked{reason}")


# What a call may end in, short of a crash. A secret that cannot be opened is a finding of the store's.
CALL_FAILURES = (Failure, TaskTimeout, TaskSkipped, PermissionError)
