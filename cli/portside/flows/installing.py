"""Installs that go on while the user answers: into this host's cache, or into an engine's image."""

import threading
from collections.abc import Callable, Collection
from dataclasses import replace

from portside.agents import cache_modes
from portside.agents.base import Agent
from portside.engines.base import Recipe, ResidentEngine, Workshop
from portside.flows import host
from portside.flows.context import Context
from portside.plan.sandbox import Sandbox


class Installation:
    """With an engine that runs images it makes one. With no agent, that image only serves to hold a home."""

    def __init__(
        self,
        context: Context,
        sandbox: Sandbox | None,
        engine: ResidentEngine | None,
        agent: Agent | None,
        version: str = "",
        channel_ids: Collection[str] = (),
    ) -> None:
        self._context, self._sandbox = context, sandbox
        self._doing = self._image = ""
        self._whole = True
        self._error: BaseException | None = None
        self._thread: threading.Thread | None = None
        label = f"{agent.name} {version}" if agent else "holding its files"
        if engine:
            # Imported late, since most commands build nothing.
            from portside.flows import bake

            self._doing_label, self._done = "Building the image", f"Built the image for {label}"
            self._build(engine, bake.recipe_for(context.site, agent, version, channel_ids) if agent else Recipe())
        elif agent:
            self._doing_label, self._done = "Installing", f"Installed {label}"
            self._fill_cache(agent, version, channel_ids)
        self._label = label

    def _report(self, doing: str) -> None:
        self._doing = doing

    def _build(self, engine: ResidentEngine, recipe: Recipe) -> None:
        def work() -> None:
            self._image = engine.build_image(recipe, Workshop(cache.variables, cache.ca_bundle, self._report))

        self._image = engine.find_image(recipe)
        if not self._image:
            cache = host.cache_for(self._context, self._sandbox)
            self._begin(work)

    def _fill_cache(self, agent: Agent, version: str, channel_ids: Collection[str]) -> None:
        cache = replace(host.cache_for(self._context, self._sandbox), report=self._report)
        cache_modes.mend(cache.root, agent.mounts(cache.root, version, channel_ids).values())

        def work() -> None:
            agent.install(cache, version, channel_ids)
            self._whole = agent.installed(cache, version, channel_ids)

        if not agent.installed(cache, version, channel_ids):
            self._begin(work)

    def _begin(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._error = error

        self._thread = threading.Thread(target=guarded, daemon=True)
        self._thread.start()

    def finish(self) -> str:
        """Return the image's name, if it is one."""
        if self._thread is None:
            return self._image
        with self._context.prompter.working(self._doing_label) as detail:
            while self._thread.is_alive():
                detail(self._doing)
                self._thread.join(0.1)
        if self._error:
            raise self._error
        if self._whole:
            self._context.prompter.done(self._done)
        else:
            self._context.prompter.warn(f"{self._label} runs without some tools, whose libraries could not be fetched.")
        return self._image
