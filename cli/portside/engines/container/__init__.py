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

from portside.engines import repositories
from portside.engines.base import Found, LogLine, Observation, Recipe, Workshop
from portside.engines.container import dialects, host, observing, settings, shares, walls
from portside.engines.container.attached import Attached
from portside.engines.container.client import MAKING_SECONDS, Client
from portside.engines.container.dialects import Dialect
from portside.engines.container.inventory import INSTANCE, MADE_FROM, ROLE, Container, Inventory, name_of
from portside.engines.container.settings import BASE_VARIABLE, OWNER, Nature
from portside.engines.owner import owner_of
from portside.engines.sessions import Role, SessionEngine, fingerprint
from portside.engines.stamped import log_lines
from portside.engines.streams import Cut
from portside.errors import Failure
from portside.plan.sandbox import Placement
from portside.spec import Launch, SharedFolder

if TYPE_CHECKING:
    from portside.engines.container.images import Images

_LASTING: tuple[Literal["agent", "proxy"], ...] = ("agent", "proxy")
_VOLUME_RETRIES = 5
_MOST_LINES = 2000


class Containers(SessionEngine):
    def __init__(self, dialect: Dialect, home: Path, placement: Placement) -> None:
        super().__init__(home)
        self._dialect, self._image, self._settings = dialect, placement.image, placement.settings
        source = placement.settings or os.environ
        self._base = source.get(BASE_VARIABLE, "")
        self._client = Client(dialect, settings.variables_in(source, dialect))
        self._owner = placement.settings.get(OWNER) or owner_of(home)
        self._inventory = Inventory(self._client, self._owner)
        self._protected: dict[str, dict[Path, tuple[int, int]]] = {}

    @cached_property
    def _nature(self) -> Nature:
        return Nature.recalled(self._settings) or Nature.found(self._client)

    def check_host(self) -> None:
        host.examine(self._client)

    def uses_host_memory(self) -> bool:
        return self._nature.where == "native"

    def require_memory(self, agent_name: str, needed_mb: int) -> None:
        host.require_memory(self._client, agent_name, needed_mb)

    def place(self, given: Mapping[str, str]) -> dict[str, str]:
        placed = dict(self._settings)
        if Nature.recalled(placed) is None:
            placed = host.pinned(self._client, given)
            placed |= Nature.found(Client(self._dialect, placed)).remembered() | {OWNER: self._owner}
        if base := given.get(BASE_VARIABLE) or self._settings.get(BASE_VARIABLE):
            placed[BASE_VARIABLE] = base
        return placed

    def why_no_shares(self) -> str:
        return f"its {self._dialect.title} runs on another machine" if self._nature.where == "remote" else ""

    def why_not_shared(self, share: SharedFolder, others: Iterable[SharedFolder]) -> str:
        return self.why_no_shares() or shares.obstacle(self._nature, share, others)

    def why_not_loopback(self) -> str:
        if self._nature.where == "native" and not self._nature.sees_host(self._dialect):
            title = self._dialect.title
            return f"{f'rootless {title}' if self._nature.rootless else 'userns-remap'} keeps containers from it"
        return self.why_no_shares()

    def find_image(self, recipe: Recipe) -> str:
        return self._images().find(recipe)

    def build_image(self, recipe: Recipe, workshop: Workshop) -> str:
        return self._images().build(recipe, workshop)

    def _images(self) -> "Images":
        # Only here, since a supervisor builds nothing.
        from portside.engines.container.images import Images

        return Images(self._client, self._base, self._nature)

    def enforce(self, instance: str, policy: bytes) -> None:
        arguments = self._walls(instance).proxy()
        made_from = _digest(arguments)
        if not self._adopt(instance, "proxy", made_from):
            self._inventory.provide_volumes(instance, [*walls.FURNISHED, *walls.PRIVATE])
            self._start(instance, "proxy", made_from, arguments)
        self.push_policy(instance, policy)

    def ensure(self, instance: str, launch: Launch) -> None:
        writable = {inside: share.outside for inside, share in launch.shares.items() if share.writable}
        protections = {inside: repositories.protect(folder) for inside, folder in writable.items()}
        protected = repositories.identify(path for each in protections.values() for path in each.read_only)
        arguments = self._walls(instance).agent(launch.shares, protections)
        made_from = _digest([*arguments, fingerprint(launch), *map(str, protected.values())])
        adopted = self._adopt(instance, "agent", made_from)
        # Only now, or an agent on its way out would reload settings that are not meant for it.
        self.push_files(instance, launch)
        if not adopted:
            self._inventory.provide_volumes(instance, [*walls.HOME_VOLUME, *walls.FURNISHED])
            self._start(instance, "agent", made_from, arguments)
        self._protected[instance] = protected

    def needs_remount(self, instance: str) -> bool:
        protected = self._protected.get(instance, {})
        return repositories.identify(protected) != protected

    def _adopt(self, instance: str, role: str, made_from: str) -> bool:
        """Keep one that runs as wanted, if there is one, and remove the rest."""
        everything = self._inventory.containers(instance)
        peers = [each for each in everything if each.role == role]
        fitting = (each for each in peers if each.labels.get(MADE_FROM) == made_from)
        kept = next((each for each in fitting if each.status in ("running", "restarting")), None)
        self._end([each for each in peers if each is not kept] + _abandoned(everything))
        return kept is not None

    def _start(self, instance: str, role: str, made_from: str, arguments: Sequence[str]) -> None:
        # The engine gives a name out once, so not even a race makes a second.
        name = name_of(instance, role)
        marks = [f"--name={name}", *self._inventory.labels(instance, role), f"--label={MADE_FROM}={made_from}"]
        deadline = time.monotonic() + observing.SETTLING_SECONDS
        while (done := self._client.attempt("run", *marks, *arguments, seconds=MAKING_SECONDS)).returncode:
            if "already in use" not in done.stderr:
                # Left there, it would be started at the next boot.
                self._end(self._with_role(instance, role))
                raise self._client.explain(done.stderr)
            if self._inventory.is_foreign(instance, name) or time.monotonic() > deadline:
                raise self._inventory.taken("container", name)
            # A command that was killed may still be making it.
            time.sleep(1)
            if self._adopt(instance, role, made_from):
                return

    def observe(self, instance: str) -> Observation:
        found = self._inventory.by_role(instance, _LASTING)
        agent = found.get("agent")
        seen = observing.observation(agent, found.get("proxy"), time.time())
        if agent and agent.running and agent.restarts:
            return replace(seen, exit_code=self._inventory.last_exit_code(agent))
        return seen

    def logs(self, instance: str, after: float) -> list[LogLine]:
        found = self._inventory.by_role(instance, _LASTING)
        # A second early, since the engines round that time in their own ways.
        bounds = [f"--tail={_MOST_LINES}", *([f"--since={int(after) - 1}"] if after > 1 else [])]
        lines: list[LogLine] = []
        for role in _LASTING:
            if role in found:
                done = self._client.attempt("logs", "--timestamps", *bounds, found[role].id)
                lines += log_lines(role, f"{done.stdout}\n{done.stderr}", after)
        return sorted(lines, key=lambda line: line.at)[-_MOST_LINES:]

    def open_running(self, instance: str, role: Role, command: Sequence[str]) -> socket.socket | None:
        holder = "agent" if role == "agent" else "proxy"
        container = self._inventory.by_role(instance, [holder]).get(holder)
        if container is None or not container.running:
            return None
        command = walls.command_for(self._nature, command)
        return Attached(self._client, ["exec", "--interactive", container.id, *command]).stream

    @contextlib.contextmanager
    def open_passing(self, instance: str, command: Sequence[str], *, home: bool) -> Iterator[socket.socket]:
        arguments = self._walls(instance).passing(command, home=home)
        self._end(_abandoned(self._inventory.containers(instance)))
        if home:
            self._inventory.provide_volumes(instance, list(walls.HOME_VOLUME))
        name = name_of(instance, f"passing-{secrets.token_hex(4)}")
        marks = [f"--name={name}", *self._inventory.labels(instance, "passing")]
        attached = Attached(self._client, ["run", *marks, *arguments])
        try:
            yield attached.stream
        except Cut:
            if words := attached.finish()[1].strip():
                raise self._client.explain(words) from None
            raise
        finally:
            if attached.finish()[0]:
                with contextlib.suppress(Failure):
                    self._end([each for each in self._with_role(instance, "passing") if each.name == name])

    def has_home(self, instance: str) -> bool:
        return name_of(instance, "home") in self._inventory.volumes(instance)

    def stop(self, instance: str) -> None:
        self._end(self._with_role(instance, "agent"))

    def shut_down(self, instance: str) -> None:
        everything = self._inventory.containers(instance)
        # The agent goes first, since it may need the proxy to flush.
        for role in _LASTING:
            self._end([each for each in everything if each.role == role])
        self._end(_abandoned(everything))
        volumes = self._inventory.volumes(instance)
        self._remove_volumes([name for name, labels in volumes.items() if labels.get(ROLE) not in walls.HOME_VOLUME])

    def destroy(self, instance: str) -> None:
        everything = self._inventory.containers(instance)
        self._end([each for each in everything if each.role == "agent"])
        self._end([each for each in everything if each.role != "agent"])
        self._remove_volumes(list(self._inventory.volumes(instance)))
        self.forget(instance)

    def survey(self) -> list[Found]:
        program = self._dialect.program
        found = []
        for each in self._inventory.containers():
            role = next((role for role in _LASTING if role == each.role), None)
            removal = shlex.join([program, "rm", "--force", each.name])
            found.append(Found(each.labels[INSTANCE], role or "other", each.name, removal))
        for name, labels in self._inventory.volumes().items():
            removal = shlex.join([program, "volume", "rm", name])
            is_home = labels.get(ROLE) in walls.HOME_VOLUME
            found.append(Found(labels[INSTANCE], "storage" if is_home else "other", name, removal))
        return found

    def _walls(self, instance: str) -> walls.Walls:
        if not self._image:
            raise Failure("The sandbox has no image yet.", "Run `portside rebuild` on it.")
        return walls.Walls(self._dialect, self._nature, instance, self._image)

    def _with_role(self, instance: str, role: str) -> list[Container]:
        return [each for each in self._inventory.containers(instance) if each.role == role]

    def _end(self, containers: Sequence[Container]) -> None:
        if containers:
            for step in self._dialect.ending:
                self._client.remove(*step, *(each.id for each in containers))

    def _remove_volumes(self, names: Sequence[str]) -> None:
        # Never with --force, by which Podman also removes whatever container uses one.
        if not names:
            return
        for _ in range(_VOLUME_RETRIES):
            done = self._client.attempt("volume", "rm", *names, seconds=MAKING_SECONDS)
            # A passing container may still be removing itself.
            if not re.search("in use|being used", done.stderr):
                break
            time.sleep(1)
        if done.returncode:
            self._client.remove("volume", "rm", *names)


def _abandoned(containers: Iterable[Container]) -> list[Container]:
    """Passing ones remove themselves, unless their command was killed before they started, or the power failed."""
    long_ago = time.time() - observing.SETTLING_SECONDS
    return [each for each in containers if each.role == "passing" and not each.running and each.changed < long_ago]


def _digest(arguments: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(arguments).encode()).hexdigest()[:32]


def open_engine(engine_id: str, home: Path, placement: Placement) -> Containers:
    return Containers(dialects.BY_ID[engine_id], home, placement)
