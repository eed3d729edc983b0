"""Builds the image that a sandbox's containers run, with the podman or docker command."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from portside import paths
from portside.engines.base import BuildOptions, ImageSpec
from portside.engines.image import build_env, errors, stage_builder, stages
from portside.engines.image import registry as registries
from portside.engines.image.client import ImageCli

# The tag follows the security updates of Python and Debian.
DEFAULT_BASE = "docker.io/library/python:3.12-slim-trixie"


def host_architecture() -> str:
    """Return this machine's, as images name it."""
    machine = os.uname().machine
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


class ImageBuilder:
    """`environment` is the whole of the command's. `platform`, such as linux/amd64, is for another machine's image."""

    def __init__(
        self,
        program: Sequence[str],
        environment: Mapping[str, str],
        base: str = "",
        platform: str = "",
        find_loopback: Callable[[], build_env.LoopbackMode] = lambda: "shared",
    ) -> None:
        self._find_loopback = find_loopback
        self._client = ImageCli(tuple(program), environment, platform)
        self._base_image = base or DEFAULT_BASE

    def image_name(self, spec: ImageSpec) -> str:
        """The same wherever this Portside is asked. It needs no engine."""
        return self._plan_stages(spec)[-1].name

    def exists(self, name: str) -> bool:
        return self._client.has_image(name)

    def build(self, spec: ImageSpec, options: BuildOptions) -> str:
        """Make the stages that follow the last one that is there."""
        wanted = self._plan_stages(spec)
        done = next((count for count in range(len(wanted), 0, -1) if self.exists(wanted[count - 1].name)), 0)
        if done < len(wanted):
            stage_builder.remove_stale(self._client)
        for stage in wanted[done:]:
            with self._lock_build(stage.name, options.report):
                if self.exists(stage.name):
                    continue
                if stage.parent == self._base_image:
                    self._ensure_base(options)
                stage_builder.build(self._client, stage, options, self._find_loopback)
        return wanted[-1].name

    def reference(self, name: str, registry: str) -> str:
        """What `push` would return."""
        return registries.build_reference(name, registry)

    def is_pushed(self, name: str, registry: str) -> bool:
        return registries.has_image(self._client, self.reference(name, registry))

    def push(self, name: str, registry: str) -> str:
        """Return the reference that a cluster can pull. `registry` is a prefix, such as registry.example.com/team."""
        reference = self.reference(name, registry)
        if not self.is_pushed(name, registry):
            registries.push(self._client, name, reference)
        return reference

    def _plan_stages(self, spec: ImageSpec) -> list[stages.BuildStage]:
        return stages.plan_stages(spec, errors.validate_base(self._base_image), self._client.platform)

    def _ensure_base(self, options: BuildOptions) -> None:
        """Pull the base if it is missing or is another architecture's. The default one is also pulled for updates."""
        present = self.exists(self._base_image)
        wanted = self._client.platform.partition("/")[2] or host_architecture()
        fits = present and self._client.get_architecture(self._base_image) in (wanted, "")
        if fits and self._base_image != DEFAULT_BASE:
            return
        options.report(f"the base image {self._base_image}")
        arguments = ["pull", *self._client.platform_option, self._base_image]
        outcome = self._client.run(arguments, stage_builder.BUILD_TIMEOUT, build_env.get_pull_env(options))
        # With no platform asked for, an engine on another machine may rightly hold another architecture's.
        if outcome.exit_code and not (fits or (present and not self._client.platform)):
            raise errors.explain_pull(self._base_image, outcome.stderr)

    @contextlib.contextmanager
    def _lock_build(self, name: str, report: Callable[[str], None]) -> Iterator[None]:
        """Spares a second build the same work. It would come to no harm without."""
        from filelock import FileLock, Timeout

        key = hashlib.sha256(repr((self._client.title, name)).encode()).hexdigest()[:16]
        lock = FileLock(paths.cache_home() / ".image-locks" / key)
        with contextlib.suppress(OSError):
            try:
                lock.acquire(timeout=0)
            except Timeout:
                report("waiting for another build of the same image")
                lock.acquire(timeout=stage_builder.BUILD_TIMEOUT)
        try:
            yield
        finally:
            lock.release()
