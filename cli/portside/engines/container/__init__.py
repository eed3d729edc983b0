"""Sandboxes as two containers, on Podman or Docker."""

import contextlib
import hashlib
import json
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

from portside.domain.sandbox import EngineConfig
from portside.engines import repositories
from portside.engines.base import BuildOptions, EngineResource, ImageSpec, InstanceStatus, LogLine
from portside.engines.container import args, flavors, host, instance_status, settings, shares
from portside.engines.container.attached import AttachedProcess
from portside.engines.container.cli import CREATE_TIMEOUT, EngineCli
from portside.engines.container.flavors import CliFlavor
from portside.engines.container.inventory import CONFIG_HASH, INSTANCE, ROLE, Container, Inventory, resource_name
from portside.engines.container.settings import BASE_VARIABLE, OWNER, EngineProfile
from portside.engines.guest_connection import StreamClosed
from portside.engines.labels import get_owner_id
from portside.engines.log_parsing import parse_lines
from portside.engines.managed import ContainerRole, ImageEngine, hash_launch
from portside.errors import Failure
from portside.spec import LaunchSpec, SharedFolder

if TYPE_CHECKING:
    from portside.engines.container.images import LocalImages

_MAIN_ROLES: tuple[Literal["agent", "proxy"], ...] = ("agent", "proxy")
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

    def check_host(self) -> None:
        host.read_info(self._client)

    def uses_host_memory(self) -> bool:
        return self._profile.location == "native"

    def require_memory(self, agent_name: str, needed_mb: int) -> None:
        host.require_memory(self._client, agent_name, needed_mb)

    def resolve_settings(self, env: Mapping[str, str]) -> dict[str, str]:
        placed = dict(self._settings)
        if EngineProfile.from_settings(placed) is None:
            placed = host.pin_engine(self._client, env)
            placed |= EngineProfile.detect(EngineCli(self._flavor, placed)).to_settings() | {OWNER: self._owner}
        if base := env.get(BASE_VARIABLE) or self._settings.get(BASE_VARIABLE):
            placed[BASE_VARIABLE] = base
        return placed

    def why_no_shares(self) -> str:
        return f"its {self._flavor.title} runs on another machine" if self._profile.location == "remote" else ""

    def why_not_shared(self, share: SharedFolder, others: Iterable[SharedFolder]) -> str:
        return self.why_no_shares() or shares.find_mount_error(self._profile, share, others)

    def why_not_loopback(self) -> str:
        if self._profile.location == "native" and not self._profile.has_host_network(self._flavor):
            title = self._flavor.title
            return f"{f'rootless {title}' if self._profile.rootless else 'userns-remap'} keeps containers from it"
        return self.why_no_shares()

    def find_image(self, spec: ImageSpec) -> str:
        return self._open_images().find(spec)

    def build_image(self, spec: ImageSpec, options: BuildOptions) -> str:
        return self._open_images().build(spec, options)

    def _open_images(self) -> "LocalImages":
        # Only here, since a supervisor builds nothing.
        from portside.engines.container.images import LocalImages

        return LocalImages(self._client, self._base_image, self._profile)

    def apply_policy(self, instance: str, policy: bytes) -> None:
        arguments = self._run_args(instance).for_proxy()
        made_from = _hash_args(arguments)
        if not self._adopt(instance, "proxy", made_from):
            self._inventory.ensure_volumes(instance, [*args.CONFIG_VOLUMES, *args.PRIVATE_VOLUME])
            self._start(instance, "proxy", made_from, arguments)
        self.push_policy(instance, policy)

    def ensure_agent(self, instance: str, launch: LaunchSpec) -> None:
        writable = {inside: share.host_path for inside, share in launch.shares.items() if share.writable}
        protections = {inside: repositories.protect(folder) for inside, folder in writable.items()}
        protected = repositories.get_file_ids(path for each in protections.values() for path in each.read_only)
        arguments = self._run_args(instance).for_agent(launch.shares, protections)
        made_from = _hash_args([*arguments, hash_launch(launch), *map(str, protected.values())])
        adopted = self._adopt(instance, "agent", made_from)
        # Only now, or an agent on its way out would reload settings that are not meant for it.
        self.push_files(instance, launch)
        if not adopted:
            self._inventory.ensure_volumes(instance, [*args.HOME_VOLUME, *args.CONFIG_VOLUMES])
            self._start(instance, "agent", made_from, arguments)
        self._protected[instance] = protected

    def needs_remount(self, instance: str) -> bool:
        protected = self._protected.get(instance, {})
        return repositories.get_file_ids(protected) != protected

    def _adopt(self, instance: str, role: str, config_hash: str) -> bool:
        """Keep one that runs as wanted, if there is one, and remove the rest."""
        everything = self._inventory.list_containers(instance)
        peers = [each for each in everything if each.role == role]
        fitting = (each for each in peers if each.labels.get(CONFIG_HASH) == config_hash)
        kept = next((each for each in fitting if each.status in ("running", "restarting")), None)
        self._remove_containers([each for each in peers if each is not kept] + _find_abandoned(everything))
        return kept is not None

    def _start(self, instance: str, role: str, config_hash: str, arguments: Sequence[str]) -> None:
        # The engine gives a name out once, so not even a race makes a second.
        name = resource_name(instance, role)
        marks = [f"--name={name}", *self._inventory.label_args(instance, role), f"--label={CONFIG_HASH}={config_hash}"]
        deadline = time.monotonic() + instance_status.GRACE_SECONDS
        while (done := self._client.try_run("run", *marks, *arguments, timeout=CREATE_TIMEOUT)).returncode:
            if "already in use" not in done.stderr:
                # Left there, it would be started at the next boot.
                self._remove_containers(self._find_by_role(instance, role))
                raise self._client.explain_error(done.stderr)
            if self._inventory.is_foreign(instance, name) or time.monotonic() > deadline:
                raise self._inventory.conflict_error("container", name)
            # A command that was killed may still be making it.
            time.sleep(1)
            if self._adopt(instance, role, config_hash):
                return

    def get_status(self, instance: str) -> InstanceStatus:
        found = self._inventory.find_by_role(instance, _MAIN_ROLES)
        agent = found.get("agent")
        seen = instance_status.derive_status(agent, found.get("proxy"), time.time())
        if agent and agent.running and agent.restarts:
            return replace(seen, exit_code=self._inventory.last_exit_code(agent))
        return seen

    def read_logs(self, instance: str, after: float) -> list[LogLine]:
        found = self._inventory.find_by_role(instance, _MAIN_ROLES)
        # A second early, since the engines round that time in their own ways.
        bounds = [f"--tail={_MAX_LINES}", *([f"--since={int(after) - 1}"] if after > 1 else [])]
        lines: list[LogLine] = []
        for role in _MAIN_ROLES:
            if role in found:
                done = self._client.try_run("logs", "--timestamps", *bounds, found[role].id)
                lines += parse_lines(role, f"{done.stdout}\n{done.stderr}", after)
        return sorted(lines, key=lambda line: line.at)[-_MAX_LINES:]

    def open_exec(self, instance: str, role: ContainerRole, command: Sequence[str]) -> socket.socket | None:
        holder = "agent" if role == "agent" else "proxy"
        container = self._inventory.find_by_role(instance, [holder]).get(holder)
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
        name = resource_name(instance, f"passing-{secrets.token_hex(4)}")
        marks = [f"--name={name}", *self._inventory.label_args(instance, "passing")]
        attached = AttachedProcess(self._client, ["run", *marks, *arguments])
        try:
            yield attached.stream
        except StreamClosed:
            if words := attached.finish()[1].strip():
                raise self._client.explain_error(words) from None
            raise
        finally:
            if attached.finish()[0]:
                with contextlib.suppress(Failure):
                    self._remove_containers(
                        [each for each in self._find_by_role(instance, "passing") if each.name == name]
                    )

    def has_home(self, instance: str) -> bool:
        return resource_name(instance, "home") in self._inventory.list_volumes(instance)

    def stop(self, instance: str) -> None:
        self._remove_containers(self._find_by_role(instance, "agent"))

    def shut_down(self, instance: str) -> None:
        everything = self._inventory.list_containers(instance)
        # The agent goes first, since it may need the proxy to flush.
        for role in _MAIN_ROLES:
            self._remove_containers([each for each in everything if each.role == role])
        self._remove_containers(_find_abandoned(everything))
        volumes = self._inventory.list_volumes(instance)
        self._remove_volumes([name for name, labels in volumes.items() if labels.get(ROLE) not in args.HOME_VOLUME])

    def destroy(self, instance: str) -> None:
        everything = self._inventory.list_containers(instance)
        self._remove_containers([each for each in everything if each.role == "agent"])
        self._remove_containers([each for each in everything if each.role != "agent"])
        self._remove_volumes(list(self._inventory.list_volumes(instance)))
        self.remove_views(instance)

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
        # Never with --force, by which Podman also removes whatever container uses one.
        if not names:
            return
        for _ in range(_VOLUME_RETRIES):
            done = self._client.try_run("volume", "rm", *names, timeout=CREATE_TIMEOUT)
            # A passing container may still be removing itself.
            if not re.search("in use|being used", done.stderr):
                break
            time.sleep(1)
        if done.returncode:
            self._client.remove("volume", "rm", *names)


def _find_abandoned(containers: Iterable[Container]) -> list[Container]:
    """Passing ones remove themselves, unless their command was killed before they started, or the power failed."""
    long_ago = time.time() - instance_status.GRACE_SECONDS
    return [each for each in containers if each.role == "passing" and not each.running and each.changed_at < long_ago]


def _hash_args(arguments: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(arguments).encode()).hexdigest()[:32]


def open_engine(engine_id: str, home: Path, config: EngineConfig) -> ContainerEngine:
    return ContainerEngine(flavors.BY_ID[engine_id], home, config)
