"""Builds the image that a sandbox's containers run, with the podman or docker command."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from portside import places
from portside.engines.base import Recipe, Workshop
from portside.engines.image import registry as registries
from portside.engines.image import stages, surroundings, troubles, workbench
from portside.engines.image.client import Client

DEFAULT_BASE = "docker.io/library/python:3.12.11-slim-bookworm"


class Builder:
    """`environment` is the whole of the command's. `platform`, such as linux/amd64, is for another machine's image."""

    def __init__(
        self, program: Sequence[str], environment: Mapping[str, str], base: str = "", platform: str = ""
    ) -> None:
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
                if stage.parent == self._base and not self.exists(self._base):
                    self._pull(workshop)
                workbench.make(self._client, stage, workshop)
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

    def _pull(self, workshop: Workshop) -> None:
        workshop.report(f"the base image {self._base}")
        arguments = ["pull", *self._client.platform_option, self._base]
        outcome = self._client.run(arguments, workbench.PATIENCE, surroundings.proxy_variables(workshop))
        if outcome.exit_code:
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
