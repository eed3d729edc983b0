"""Creates, adopts and removes the containers and volumes of sandboxes."""

import contextlib
import os
import re
import secrets
import shlex
import socket
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from portside.domain.limits import Resource
from portside.domain.sandbox import EngineConfig
from portside.engines import guest_client, guest_limits, repositories
from portside.engines.base import (
    BuildOptions,
    DiskSpace,
    EngineResource,
    ImageSpec,
    InstanceStatus,
    LimitState,
    LogLine,
)
from portside.engines.container import args, host, instance_status, limits, memory_watch, settings, shares
from portside.engines.container.attached import AttachedProcess
from portside.engines.container.cli import CREATE_TIMEOUT, EngineCli
from portside.engines.container.flavors import CliFlavor
from portside.engines.container.inventory import CONFIG_HASH, INSTANCE, ROLE, Container, Inventory, resource_name
from portside.engines.container.settings import BASE_VARIABLE, OWNER, EngineProfile
from portside.engines.guest_connection import StreamClosed
from portside.engines.labels import get_owner_id
from portside.engines.log_parsing import parse_lines
from portside.engines.managed import ContainerRole, ImageEngine, hash_json, hash_launch
from portside.errors import Failure
from portside.spec import LaunchSpec, SharedFolder

if TYPE_CHECKING:
    from portside.engines.container.images import LocalImages
    from portside.engines.image.store import ImageStore

_MAIN_ROLES: tuple[Literal["agent", "proxy"], ...] = ("agent", "proxy")
# The role label of an ephemeral container.
_EPHEMERAL = "passing"
_VOLUME_RETRIES = 5
_MAX_LINES = 2000


class ContainerEngine(ImageEngine):
    def __init__(self, flavor: CliFlavor, home: Path, config: EngineConfig) -> None:
        super().__init__(home)
        self._flavor, self._image, self._settings = flavor, config.image, config.settings
        source = config.settings or os.environ
        self._base_image = source.get(BASE_VARIABLE, "")
        self._client = EngineCli(flavor, settings.select_env(source, flavor))
        self._owner = config.settings.get(OWNER) or get_owner_id(home)
        self._inventory = Inventory(self._client, self._owner)
        self._protected: dict[str, dict[Path, tuple[int, int]]] = {}

    @cached_property
    def _profile(self) -> EngineProfile:
        return EngineProfile.from_settings(self._settings) or EngineProfile.detect(self._client)

    @cached_property
    def _info(self) -> host.EngineInfo:
        return host.read_info(self._client)

    def check_host(self) -> None:
        host.read_info(self._client)

    def uses_host_memory(self) -> bool:
        return self._profile.location == "native"

    def require_memory(self, agent_name: str, needed_mb: int) -> None:
        host.require_memory(self._client, agent_name, needed_mb)

    def resolve_settings(self, env: Mapping[str, str]) -> dict[str, str]:
        stored = dict(self._settings)
        if EngineProfile.from_settings(stored) is None:
            stored = host.pin_engine(self._client, env)
            stored |= EngineProfile.detect(EngineCli(self._flavor, stored)).to_settings() | {OWNER: self._owner}
        if base := env.get(BASE_VARIABLE) or self._settings.get(BASE_VARIABLE):
            stored[BASE_VARIABLE] = base
        return stored

    def explain_no_shares(self) -> str:
        return f"its {self._flavor.title} runs on another machine" if self._profile.location == "remote" else ""

    def explain_unshareable(self, share: SharedFolder, others: Iterable[SharedFolder]) -> str:
        return self.explain_no_shares() or shares.find_mount_error(self._profile, share, others)

    def explain_no_loopback(self) -> str:
        if self._profile.location == "native" and not self._profile.has_host_network(self._flavor):
            title = self._flavor.title
            return f"{f'rootless {title}' if self._profile.rootless else 'userns-remap'} keeps containers from it"
        return self.explain_no_shares()

    def find_image(self, spec: ImageSpec) -> str:
        return self._open_images().find(spec)

    def build_image(self, spec: ImageSpec, options: BuildOptions) -> str:
        return self._open_images().build(spec, options)

    def list_stages(self, spec: ImageSpec) -> list[str]:
        from portside.engines.image import DEFAULT_BASE, stages

        return [stage.name for stage in stages.plan_stages(spec, self._base_image or DEFAULT_BASE)]

    def open_image_store(self) -> "ImageStore":
        from portside.engines.image.store import ImageStore

        return ImageStore(self._client)

    def _open_images(self) -> "LocalImages":
        # The import is late because a supervisor builds nothing.
        from portside.engines.container.images import LocalImages

        return LocalImages(self._client, self._base_image, self._profile)

    def apply_policy(self, instance: str, policy: bytes) -> None:
        arguments = self._run_args(instance).for_proxy()
        config_hash = hash_json(arguments)
        if not self._adopt(instance, "proxy", config_hash):
            self._inventory.ensure_volumes(instance, [*args.CONFIG_VOLUMES, *args.PRIVATE_VOLUME])
            self._start(instance, "proxy", config_hash, arguments)
        self.push_policy(instance, policy)

    def ensure_agent(self, instance: str, launch: LaunchSpec) -> None:
        writable = {inside: share.host_path for inside, share in launch.shares.items() if share.writable}
        protections = {inside: repositories.protect(folder) for inside, folder in writable.items()}
        protected = repositories.get_file_ids(path for each in protections.values() for path in each.read_only)
        arguments = self._run_args(instance).for_agent(launch.shares, protections)
        limited = [*limits.build_args(launch, self._info, self._profile), *arguments]
        config_hash = hash_json([*limited, hash_launch(launch), *map(str, protected.values())])
        adopted = self._adopt(instance, "agent", config_hash)
        # The old agent is removed first, or it would reload settings that are meant for the new one.
        self.push_files(instance, launch)
        if not adopted:
            self._inventory.ensure_volumes(instance, [*args.HOME_VOLUME, *args.CONFIG_VOLUMES])
            try:
                self._start(instance, "agent", config_hash, limited)
            except Failure as failure:
                # An engine may list a controller that it cannot use. `inspect_limits` then says so.
                if not limits.REFUSAL.search(failure.detail):
                    raise
                plain = limits.build_args(launch, replace(self._info, controllers=frozenset()), self._profile)
                self._start(instance, "agent", config_hash, [*plain, *arguments])
        self._protected[instance] = protected
        memory_watch.start(instance, lambda: self._find_agent(instance))

    def _find_agent(self, instance: str) -> Container | None:
        return self._inventory.find_by_role(instance, ["agent"]).get("agent")

    def needs_remount(self, instance: str) -> bool:
        protected = self._protected.get(instance, {})
        return repositories.get_file_ids(protected) != protected

    def _adopt(self, instance: str, role: str, config_hash: str) -> bool:
        """Keep a running container with this hash and remove the role's others. Return True if one was kept."""
        containers = self._inventory.list_containers(instance)
        peers = [each for each in containers if each.role == role]
        matching = (each for each in peers if each.labels.get(CONFIG_HASH) == config_hash)
        kept = next((each for each in matching if each.status in ("running", "restarting")), None)
        self._remove_containers([each for each in peers if each is not kept] + _find_abandoned(containers))
        return kept is not None

    def _start(self, instance: str, role: str, config_hash: str, arguments: Sequence[str]) -> None:
        # Names are unique in an engine, so not even a race creates a second container.
        name = resource_name(instance, role)
        labels = [f"--name={name}", *self._inventory.label_args(instance, role), f"--label={CONFIG_HASH}={config_hash}"]
        deadline = time.monotonic() + instance_status.GRACE_SECONDS
        while (result := self._client.try_run("run", *labels, *arguments, timeout=CREATE_TIMEOUT)).exit_code:
            if "already in use" not in result.stderr:
                # A container that is left would be started at the next boot.
                self._remove_containers(self._find_by_role(instance, role))
                raise self._client.explain_error(result.stderr)
            if self._inventory.is_foreign(instance, name) or time.monotonic() > deadline:
                raise self._inventory.conflict_error("container", name)
            # A command that was killed may still be creating the container.
            time.sleep(1)
            if self._adopt(instance, role, config_hash):
                return

    def get_status(self, instance: str) -> InstanceStatus:
        found = self._inventory.find_by_role(instance, _MAIN_ROLES)
        agent = found.get("agent")
        status = instance_status.derive_status(agent, found.get("proxy"), time.time())
        # Podman counts a restart before the container runs again, and the supervisor asks for the cause only once.
        if agent and agent.restarts and status.agent in ("starting", "running"):
            status = replace(status, exit_code=self._inventory.last_exit_code(agent))
        if agent and status.exit_code == guest_client.EXIT_KILLED:
            killed = memory_watch.has_killed(instance, agent)
            return replace(status, out_of_memory=killed or self._inventory.ran_out_of_memory(agent))
        return status

    def inspect_limits(self, instance: str) -> Mapping[Resource, LimitState]:
        agent = self._find_agent(instance)
        if not (agent and agent.running):
            return {}
        states = limits.describe(agent.host_config, guest_limits.read(self, instance), self._info, self._flavor.title)
        return states | {"memory": memory_watch.inspect(agent) or states["memory"]}

    def explain_no_disk_watch(self) -> str:
        return "" if self._profile.location == "native" else f"its volume is on the machine of {self._flavor.title}"

    def read_disk_space(self, instance: str) -> DiskSpace | None:
        # Only root may look inside Docker's folder, but anybody may ask about its disk.
        with contextlib.suppress(OSError, Failure):
            if not self.explain_no_disk_watch() and self._info.data_dir:
                return DiskSpace.read(Path(self._info.data_dir))
        return None

    def read_logs(self, instance: str, after: float) -> list[LogLine]:
        found = self._inventory.find_by_role(instance, _MAIN_ROLES)
        # Start a second early, since each engine rounds the time in its own way.
        bounds = [f"--tail={_MAX_LINES}", *([f"--since={int(after) - 1}"] if after > 1 else [])]
        lines: list[LogLine] = []
        for role in _MAIN_ROLES:
            if role in found:
                result = self._client.try_run("logs", "--timestamps", *bounds, found[role].id)
                lines += parse_lines(role, f"{result.stdout}\n{result.stderr}", after)
        return sorted(lines, key=lambda line: line.at)[-_MAX_LINES:]

    def open_exec(self, instance: str, role: ContainerRole, command: Sequence[str]) -> socket.socket | None:
        owner_role = "agent" if role == "agent" else "proxy"
        container = self._inventory.find_by_role(instance, [owner_role]).get(owner_role)
        if container is None or not container.running:
            return None
        command = args.wrap_command(self._profile, command)
        return AttachedProcess(self._client, ["exec", "--interactive", container.id, *command]).stream

    @contextlib.contextmanager
    def open_ephemeral(self, instance: str, command: Sequence[str], *, home: bool) -> Iterator[socket.socket]:
        arguments = self._run_args(instance).for_ephemeral(command, home=home)
        self._remove_containers(_find_abandoned(self._inventory.list_containers(instance)))
        if home:
            self._inventory.ensure_volumes(instance, list(args.HOME_VOLUME))
        name = resource_name(instance, f"{_EPHEMERAL}-{secrets.token_hex(4)}")
        labels = [f"--name={name}", *self._inventory.label_args(instance, _EPHEMERAL)]
        attached = AttachedProcess(self._client, ["run", *labels, *arguments])
        try:
            yield attached.stream
        except StreamClosed:
            if stderr := attached.finish()[1].strip():
                raise self._client.explain_error(stderr) from None
            raise
        finally:
            if attached.finish()[0]:
                with contextlib.suppress(Failure):
                    ephemeral = self._find_by_role(instance, _EPHEMERAL)
                    self._remove_containers([each for each in ephemeral if each.name == name])

    def has_home(self, instance: str) -> bool:
        return resource_name(instance, "home") in self._inventory.list_volumes(instance)

    def stop(self, instance: str) -> None:
        self._remove_containers(self._find_by_role(instance, "agent"))

    def shut_down(self, instance: str) -> None:
        containers = self._inventory.list_containers(instance)
        # The agent goes first, since it may need the proxy to flush.
        for role in _MAIN_ROLES:
            self._remove_containers([each for each in containers if each.role == role])
        self._remove_containers(_find_abandoned(containers))
        volumes = self._inventory.list_volumes(instance)
        self._remove_volumes([name for name, labels in volumes.items() if labels.get(ROLE) not in args.HOME_VOLUME])

    def destroy(self, instance: str) -> None:
        containers = self._inventory.list_containers(instance)
        self._remove_containers([each for each in containers if each.role == "agent"])
        self._remove_containers([each for each in containers if each.role != "agent"])
        self._remove_volumes(list(self._inventory.list_volumes(instance)))
        self.remove_views(instance)

    def may_hold_leftovers(self) -> bool:
        return self._client.may_have_run()

    def list_resources(self) -> list[EngineResource]:
        program = self._flavor.program
        found = []
        for each in self._inventory.list_containers():
            role = next((role for role in _MAIN_ROLES if role == each.role), None)
            removal = shlex.join([program, "rm", "--force", each.name])
            found.append(EngineResource(each.labels[INSTANCE], role or "other", each.name, removal))
        for name, labels in self._inventory.list_volumes().items():
            removal = shlex.join([program, "volume", "rm", name])
            is_home = labels.get(ROLE) in args.HOME_VOLUME
            found.append(EngineResource(labels[INSTANCE], "storage" if is_home else "other", name, removal))
        return found

    def _run_args(self, instance: str) -> args.RunArgs:
        if not self._image:
            raise Failure("The sandbox has no image yet.", "Run `portside rebuild` on it.")
        return args.RunArgs(self._flavor, self._profile, instance, self._image)

    def _find_by_role(self, instance: str, role: str) -> list[Container]:
        return [each for each in self._inventory.list_containers(instance) if each.role == role]

    def _remove_containers(self, containers: Sequence[Container]) -> None:
        if containers:
            for step in self._flavor.remove_commands:
                self._client.remove(*step, *(each.id for each in containers))

    def _remove_volumes(self, names: Sequence[str]) -> None:
        # --force is never used, since Podman would also remove the containers that use a volume.
        if not names:
            return
        for _ in range(_VOLUME_RETRIES):
            result = self._client.try_run("volume", "rm", *names, timeout=CREATE_TIMEOUT)
            # An ephemeral container may still be removing itself.
            if not re.search("in use|being used", result.stderr):
                break
            time.sleep(1)
        if result.exit_code:
            self._client.remove("volume", "rm", *names)


def _find_abandoned(containers: Iterable[Container]) -> list[Container]:
    """Return the ephemeral containers that did not remove themselves, as after a kill or a power cut."""
    cutoff = time.time() - instance_status.GRACE_SECONDS
    return [each for each in containers if each.role == _EPHEMERAL and not each.running and each.changed_at < cutoff]
