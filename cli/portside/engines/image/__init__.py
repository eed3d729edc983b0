"""Builds the image that a sandbox's containers run, with the podman or docker command."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from portside import places
from portside.engines.base import Recipe, Workshop
from portside.engines.image import registry as registries
from portside.engines.image import stages, surroundings, troubles, workbench
from portside.engines.image.client import Client

# The tag follows the security updates of Python and Debian.
DEFAULT_BASE = "docker.io/library/python:3.12-slim-trixie"


def own_architecture() -> str:
    """Return this machine's, as images name it."""
    machine = os.uname().machine
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


class Builder:
    """`environment` is the whole of the command's. `platform`, such as linux/amd64, is for another machine's image."""

    def __init__(
        self,
        program: Sequence[str],
        environment: Mapping[str, str],
        base: str = "",
        platform: str = "",
        find_loopback: Callable[[], surroundings.Loopback] = lambda: "shared",
    ) -> None:
        self._find_loopback = find_loopback
        self._client = Client(tuple(program), environment, platform)
        self._base = base or DEFAULT_BASE

    def name(self, recipe: Recipe) -> str:
        """The same wherever this Portside is asked. It needs no engine."""
        return self._stages(recipe)[-1].name

    def exists(self, name: str) -> bool:
        return self._client.has_image(name)

    def build(self, recipe: Recipe, workshop: Workshop) -> str:
        """Make the stages that follow the last one that is there."""
        wanted = self._stages(recipe)
        done = next((count for count in range(len(wanted), 0, -1) if self.exists(wanted[count - 1].name)), 0)
        if done < len(wanted):
            workbench.sweep(self._client)
        for stage in wanted[done:]:
            with self._turn(stage.name, workshop.report):
                if self.exists(stage.name):
                    continue
                if stage.parent == self._base:
                    self._provide_base(workshop)
                workbench.make(self._client, stage, workshop, self._find_loopback)
        return wanted[-1].name

    def reference(self, name: str, registry: str) -> str:
        """What `push` would return."""
        return registries.reference(name, registry)

    def pushed(self, name: str, registry: str) -> bool:
        return registries.holds(self._client, self.reference(name, registry))

    def push(self, name: str, registry: str) -> str:
        """Return the reference that a cluster can pull. `registry` is a prefix, such as registry.example.com/team."""
        reference = self.reference(name, registry)
        if not self.pushed(name, registry):
            registries.push(self._client, name, reference)
        return reference

    def _stages(self, recipe: Recipe) -> list[stages.Stage]:
        return stages.stages(recipe, troubles.checked_base(self._base), self._client.platform)

    def _provide_base(self, workshop: Workshop) -> None:
        """Pull the base if it is missing or is another architecture's. The default one is also pulled for updates."""
        present = self.exists(self._base)
        wanted = self._client.platform.partition("/")[2] or own_architecture()
        fits = present and self._client.architecture_of(self._base) in (wanted, "")
        if fits and self._base != DEFAULT_BASE:
            return
        workshop.report(f"the base image {self._base}")
        arguments = ["pull", *self._client.platform_option, self._base]
        outcome = self._client.run(arguments, workbench.PATIENCE, surroundings.pull_variables(workshop))
        # With no platform asked for, an engine on another machine may rightly hold another architecture's.
        if outcome.exit_code and not (fits or (present and not self._client.platform)):
            raise troubles.of_pull(self._base, outcome.errors)

    @contextlib.contextmanager
    def _turn(self, name: str, report: Callable[[str], None]) -> Iterator[None]:
        """Spares a second build the same work. It would come to no harm without."""
        from filelock import FileLock, Timeout

        key = hashlib.sha256(repr((self._client.title, name)).encode()).hexdigest()[:16]
        lock = FileLock(places.cache_home() / ".image-locks" / key)
        with contextlib.suppress(OSError):
            try:
                lock.acquire(timeout=0)
            except Timeout:
                report("waiting for another build of the same image")
                lock.acquire(timeout=workbench.PATIENCE)
        try:
            yield
        finally:
            lock.release()
