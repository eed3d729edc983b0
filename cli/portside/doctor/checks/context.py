"""The sandbox being checked, and the calls and facts that its checks share."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from portside import agents
from portside.doctor.findings import Finding, report_failure
from portside.doctor.pool import CALL_SECONDS, DeadlinePool, PoolTask, Result, TaskSkipped, TaskTimeout
from portside.domain.events import ProxyEvent
from portside.domain.sandbox import Sandbox
from portside.engines.base import Engine, InstanceStatus
from portside.errors import Failure, TlsFailure, Unreachable
from portside.flows.core.context import Context
from portside.flows.deploy import agent_settings
from portside.launch import host_env
from portside.net.client import Http
from portside.net.proxy_settings import read_certificates
from portside.parsing.hosts import matches_host
from portside.spec import ChannelHealth
from portside.store import StoreInspector
from portside.supervisor import protocol
from portside.supervisor.client import observe


class CheckContext:
    def __init__(
        self, context: Context, store: StoreInspector, sandbox: Sandbox, pool: DeadlinePool, *, offline: bool
    ) -> None:
        self.context, self.services, self.store, self.sandbox = context, context.services, store, sandbox
        self.name, self.record, self.offline = sandbox.name, sandbox.record, offline
        self.is_built = sandbox.is_built
        self.uses_images = False
        # The engine's own check says why it cannot be opened.
        with suppress(Failure):
            engine = self.services.engine(sandbox)
            self.uses_images = engine.uses_images
        managed = self.uses_images and self.is_built
        probed = self.is_built and self.record.running and agents.find(sandbox.agent)
        folder = self.services.folder(sandbox)
        self._supervisor_task = pool.submit(partial(protocol.query_status, folder)) if managed else None
        self._instance_task = pool.submit(partial(engine.get_status, sandbox.instance)) if managed else None
        self._image_task = pool.submit(partial(self._find_image, engine)) if managed else None
        self._state_task = pool.submit(partial(observe.get_state, self.services, sandbox)) if self.is_built else None
        self._health_task = pool.submit(partial(observe.get_health, self.services, sandbox)) if probed else None

    def await_call(self, call: PoolTask[Result] | None) -> tuple[Result | None, Exception | None]:
        """Return the result of a call or its expected error. Both are None if the call was not made."""
        try:
            return call.get() if call else None, None
        except (TlsFailure, Unreachable) as error:
            return None, error.with_start_hint(self.name)
        # The store's check reports a secret that cannot be opened.
        except (Failure, TaskTimeout, TaskSkipped, PermissionError) as error:
            return None, error

    def _find_image(self, engine: Engine) -> str:
        from portside.flows.deploy import install

        agent, version = agents.get(self.sandbox.agent), agent_settings.get_version(self.sandbox)
        channel_ids = agent_settings.list_image_channels(self.sandbox)
        return engine.find_image(install.build_spec(self.services, agent, version, channel_ids, self.sandbox))

    def get_image(self) -> str | None:
        """Return the image that a start would use: empty if it must be built, None if the engine did not answer."""
        return self.await_call(self._image_task)[0]

    @cached_property
    def instance_status(self) -> InstanceStatus | None:
        """The status from an engine that uses images. None for other engines, or if the engine did not answer."""
        return self.await_call(self._instance_task)[0]

    def is_supervised(self) -> bool:
        """Return True if there is a supervisor, even a hung one, which `check_state` reports."""
        return any(self.await_call(self._supervisor_task))

    def get_status(self) -> protocol.SupervisorStatus | None:
        return self._state_task.get()[1] if self._state_task else None

    def get_health(self) -> Mapping[str, ChannelHealth] | None:
        return self._health_task.get() if self._health_task else None

    def await_health_probe(self) -> None:
        """Wait before another probe of the agent, since two at once would take a small host's cores from doctor."""
        self.await_call(self._health_task)

    @cached_property
    def status(self) -> protocol.SupervisorStatus | None:
        """The status, or None on any error, which `check_state` reports."""
        with suppress(Exception):
            return self.get_status()
        return None

    @cached_property
    def health(self) -> Mapping[str, ChannelHealth] | None:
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
        """An imported sandbox has no saved proxy settings, so its first start uses the shell's."""
        return not (self.is_built or self.record.host_env.proxy_hash or self.record.host_env.ca_file)

    def build_http(self) -> Http:
        """Return a client with the agent's proxy settings, which may differ from this shell's."""
        if self.uses_shell_proxy:
            from portside.flows.core import shell_env

            return replace(shell_env.make_http(self.context, self.sandbox), timeout=CALL_SECONDS)
        return Http(host_env.get_proxy_settings(self.services, self.sandbox), CALL_SECONDS)

    def can_connect(self) -> bool:
        return not (self.offline or self.proxy_missing or self.ca_missing)

    def check_denied(self, area: str, owner: str) -> Finding | None:
        """Report a required host that is denied. Doctor's calls bypass the sandbox's proxy, so they would succeed."""
        if not self.record.denied_hosts:
            return None
        from portside.launch import channel_setup

        rules = channel_setup.list_required_rules(self.sandbox)
        needed = next((rule.host for rule in rules if rule.owner == owner), "")
        if entry := next((each for each in self.record.denied_hosts if matches_host(each, needed)), None):
            message = f"{needed} is blocked by the sandbox's own rules."
            remedy = f"Run `portside network allow {self.name} '{entry}'`."
            return Finding(f"{area}.unreachable", "error", message, remedy)
        return None

    def report_no_answer(self, area: str, provider: str, error: Exception | None) -> Finding:
        """Return the finding for a call that failed or was not made."""
        if isinstance(error, TaskTimeout):
            error = Unreachable(f"Could not reach {provider}: the call timed out.", "Check the network.")
        if isinstance(error, TlsFailure | Unreachable):
            return report_failure(f"{area}.tls" if isinstance(error, TlsFailure) else f"{area}.unreachable", error)
        if isinstance(error, Failure):
            return report_failure(f"{area}.provider-error", error, severity="warning")
        if isinstance(error, TaskSkipped):
            message = f"There was no time left to ask {provider}."
            return Finding(f"{area}.unchecked", "unchecked", message, f"Run `portside doctor {self.name}`.")
        reason = " (--offline)." if self.offline else ": see the other findings."
        return Finding(f"{area}.unchecked", "unchecked", f"{provider} was not asked{reason}")
