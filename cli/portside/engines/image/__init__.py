"""Builds the image that a sandbox's containers run, with the podman or docker command.

An image is a chain of stages. Each stage is the commit of a container that ran one step from `inside/`.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath

from portside import paths
from portside.engines.base import BuildOptions, ImageSpec
from portside.engines.container.cli import EngineCli
from portside.engines.container.flavors import DOCKER, PODMAN
from portside.engines.image import build_env, errors, registry, stage_builder, stages

# The tag follows the security updates of Python and Debian.
DEFAULT_BASE = "docker.io/library/python:3.12-slim-trixie"


def host_architecture() -> str:
    """Return this machine's architecture, as images name it."""
    machine = os.uname().machine
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


class ImageBuilder:
    """Builds and pushes images. `platform`, such as linux/amd64, is for another machine's image."""

    def __init__(
        self,
        program: Sequence[str],
        environment: Mapping[str, str],
        base: str = "",
        platform: str = "",
        find_loopback: Callable[[], build_env.LoopbackMode] = lambda: "shared",
    ) -> None:
        flavor = PODMAN if "podman" in PurePath(program[0]).name else DOCKER
        # A registry's credential helper may need the terminal.
        self._client = EngineCli(flavor, environment, program, foreground=True)
        self._base_image, self._platform, self._find_loopback = base or DEFAULT_BASE, platform, find_loopback
        self._platform_args = ["--platform", platform] if platform else []

    def image_name(self, spec: ImageSpec) -> str:
        """Return the image's name, which is the same on every machine and needs no engine."""
        return self._plan_stages(spec)[-1].name

    def exists(self, name: str) -> bool:
        return self._client.has_image(name)

    def build(self, spec: ImageSpec, options: BuildOptions) -> str:
        """Build the stages after the last one that exists, and return the image's name."""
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
                stage_builder.build(self._client, stage, options, self._platform_args, self._find_loopback)
        return wanted[-1].name

    def reference(self, name: str, prefix: str) -> str:
        """Return what `push` would return."""
        return registry.build_reference(name, prefix)

    def is_pushed(self, name: str, prefix: str) -> bool:
        return registry.has_image(self._client, self.reference(name, prefix))

    def push(self, name: str, prefix: str) -> str:
        """Push an image and return the reference that a cluster pulls. `prefix` is like registry.example.com/team."""
        reference = self.reference(name, prefix)
        if not self.is_pushed(name, prefix):
            registry.push(self._client, name, reference)
        return reference

    def _plan_stages(self, spec: ImageSpec) -> list[stages.BuildStage]:
        return stages.plan_stages(spec, errors.validate_base(self._base_image), self._platform)

    def _ensure_base(self, options: BuildOptions) -> None:
        """Pull the base if it is missing or is another architecture's. The default one is also pulled for updates."""
        present = self.exists(self._base_image)
        wanted = self._platform.partition("/")[2] or host_architecture()
        inspect = ["image", "inspect", "--format", "{{.Architecture}}", self._base_image]
        fits = present and self._client.capture(*inspect).stdout.strip() in (wanted, "")
        if fits and self._base_image != DEFAULT_BASE:
            return
        options.report(f"the base image {self._base_image}")
        pull, env = ["pull", *self._platform_args, self._base_image], build_env.get_pull_env(options)
        result = self._client.capture(*pull, timeout=stage_builder.BUILD_TIMEOUT, env=env)
        # With no platform asked for, an engine on another machine may rightly hold another architecture's.
        if result.exit_code and not (fits or (present and not self._platform)):
            raise errors.explain_pull(self._base_image, result.stderr)

    @contextlib.contextmanager
    def _lock_build(self, name: str, report: Callable[[str], None]) -> Iterator[None]:
        """Keep a second build from repeating the same work. A build is safe without the lock."""
        from filelock import FileLock, Timeout

        key = hashlib.sha256(repr((self._client.flavor.program, name)).encode()).hexdigest()[:16]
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
