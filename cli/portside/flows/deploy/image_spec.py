"""Says what the image for an agent must hold."""

from collections.abc import Iterable

from portside import agents
from portside.agents.base import Agent
from portside.engines.base import ImageSpec
from portside.services import Services


def build_spec(services: Services, agent: Agent, version: str, channels: Iterable[str]) -> ImageSpec:
    """`channels` are ids, the stopped ones too. Those that need no plugin make no difference to it."""
    offered = sorted({channel_id for channel_id in channels if channel_id in agent.channels})
    return ImageSpec(
        agent=agent.id,
        version=version,
        channels=tuple(agent.list_plugin_channels(version, offered)),
        packages=agents.find_package_paths(agent.id),
        cache_folders=agent.list_imported_builds(services.cache, version),
    )
