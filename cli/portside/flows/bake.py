"""Says what the image for an agent must hold."""

from collections.abc import Iterable

from portside import agents
from portside.agents.base import Agent
from portside.engines.base import Recipe
from portside.supervisor.site import Site


def recipe_for(site: Site, agent: Agent, version: str, channels: Iterable[str]) -> Recipe:
    """`channels` are ids, the stopped ones too. Those that need no plugin make no difference to it."""
    offered = sorted({channel_id for channel_id in channels if channel_id in agent.channels})
    return Recipe(
        agent=agent.id,
        version=version,
        channels=tuple(agent.channels_with_plugins(version, offered)),
        packages=agents.package_of(agent.id),
        cache_folders=agent.adopted(site.cache, version),
    )
