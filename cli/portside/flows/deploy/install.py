"""Installs that go on while the user answers: into this host's cache, or into an engine's image."""

import threading
from collections.abc import Callable, Collection
from dataclasses import replace

from portside.agents import cache_modes
from portside.agents.base import Agent
from portside.domain.sandbox import Sandbox
from portside.engines.base import BuildOptions, Engine, ImageSpec
from portside.flows.core import host
from portside.flows.core.context import Context


class InstallTask:
    """With an engine that runs images it makes one. With no agent, that image only serves to hold a home."""

    def __init__(
        self,
        context: Context,
        sandbox: Sandbox | None,
        engine: Engine,
        agent: Agent | None,
        version: str = "",
        channel_ids: Collection[str] = (),
    ) -> None:
        self._context, self._sandbox = context, sandbox
        self._progress = self._image = ""
        self._error: BaseException | None = None
        self._thread: threading.Thread | None = None
        label = f"{agent.name} {version}" if agent else "holding its files"
        if engine.uses_images:
            # Imported late, since most commands build nothing.
            from portside.flows.deploy import image_spec

            self._progress_label, self._done_message = "Building the image", f"Built the image for {label}"
            self._build_image(
                engine, image_spec.build_spec(context.services, agent, version, channel_ids) if agent else ImageSpec()
            )
        elif agent:
            self._progress_label, self._done_message = "Installing", f"Installed {label}"
            self._fill_cache(agent, version, channel_ids)

    def _set_progress(self, progress: str) -> None:
        self._progress = progress

    def _build_image(self, engine: Engine, spec: ImageSpec) -> None:
        def work() -> None:
            self._image = engine.build_image(spec, BuildOptions(cache.env, cache.ca_bundle, self._set_progress))

        self._image = engine.find_image(spec)
        if not self._image:
            cache = host.make_cache(self._context, self._sandbox)
            self._start(work)

    def _fill_cache(self, agent: Agent, version: str, channel_ids: Collection[str]) -> None:
        cache = replace(host.make_cache(self._context, self._sandbox), on_progress=self._set_progress)
        cache_modes.fix_permissions(cache.root, agent.get_mounts(cache.root, version, channel_ids).values())

        if not agent.is_installed(cache, version, channel_ids):
            self._start(lambda: agent.install(cache, version, channel_ids))

    def _start(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._error = error

        self._thread = threading.Thread(target=guarded, daemon=True)
        self._thread.start()

    def wait(self) -> str:
        """Return the image's name, if it is one."""
        if self._thread is None:
            return self._image
        with self._context.prompter.working(self._progress_label) as detail:
            while self._thread.is_alive():
                detail(self._progress)
                self._thread.join(0.1)
        if self._error:
            raise self._error
        self._context.prompter.done(self._done_message)
        return self._image
