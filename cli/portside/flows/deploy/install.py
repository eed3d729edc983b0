"""Installs an agent in a thread, while the user answers questions: into this host's cache, or into an image."""

import threading
from collections.abc import Callable, Collection
from dataclasses import replace

from portside import agents
from portside.agents import cache_modes
from portside.agents.base import Agent
from portside.domain.sandbox import Sandbox, SandboxRecord
from portside.engines.base import BuildOptions, Engine, ImageSpec
from portside.flows.core import cache_users, shell_env
from portside.flows.core.context import Context
from portside.services import Services


def build_spec(
    services: Services, agent: Agent, version: str, channel_ids: Collection[str], sandbox: Sandbox | None = None
) -> ImageSpec:
    """Describe the image for an agent with these channels. Only channels that need a plugin change the image."""
    record = sandbox.record if sandbox else SandboxRecord()
    plugins = agent.list_plugin_channels(version, sorted({key for key in channel_ids if key in agent.channels}))
    packages, builds = agents.find_package_paths(agent.id), agent.list_imported_builds(services.cache, version)
    return ImageSpec(agent.id, version, tuple(plugins), packages, builds, record.packages, record.browser)


def protect_install(services: Services, agent: Agent, version: str, channel_ids: Collection[str]) -> None:
    """Stop other users from writing to the agent's files in the cache, before any of them runs."""
    cache_modes.fix_permissions(services.cache, agent.get_mounts(services.cache, version, channel_ids).values())


class InstallTask:
    """One install, which starts at once. With no agent, it builds an image that serves only to reach a home."""

    def __init__(
        self,
        context: Context,
        sandbox: Sandbox | None,
        engine: Engine,
        agent: Agent | None,
        version: str = "",
        channel_ids: Collection[str] = (),
    ) -> None:
        cache_users.join(context)
        self._prompter = context.prompter
        self._progress = self._image = ""
        self._error: BaseException | None = None
        self._thread: threading.Thread | None = None
        label = f"{agent.name} {version}" if agent else "holding its files"
        if engine.uses_images:
            spec = build_spec(context.services, agent, version, channel_ids, sandbox) if agent else ImageSpec()
            self._image = engine.find_image(spec)
            if not self._image:
                cache = shell_env.make_cache(context, sandbox)
                options = BuildOptions(cache.env, cache.ca_bundle, self._set_progress)
                self._start(lambda: engine.build_image(spec, options))
            self._step, self._done_message = "Building the image", f"Built the image for {label}"
        elif agent:
            cache = replace(shell_env.make_cache(context, sandbox), on_progress=self._set_progress)
            cache_modes.fix_permissions(cache.root)
            if agent.needs_install(cache, version, channel_ids):
                protect_install(context.services, agent, version, channel_ids)
                self._start(lambda: agent.install(cache, version, channel_ids))
            self._step, self._done_message = "Installing", f"Installed {label}"

    def _set_progress(self, progress: str) -> None:
        self._progress = progress

    def _start(self, install: Callable[[], str | None]) -> None:
        def run() -> None:
            try:
                self._image = install() or ""
            except Exception as error:
                self._error = error

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def wait(self) -> str:
        """Show progress until the install ends. Return the image's name, or "" if the engine runs no images."""
        if self._thread:
            with self._prompter.working(self._step) as show:
                while self._thread.is_alive():
                    show(self._progress)
                    self._thread.join(0.1)
            if self._error:
                raise self._error
            self._prompter.done(self._done_message)
        return self._image
