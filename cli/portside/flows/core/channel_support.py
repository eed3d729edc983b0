"""Refuses a channel or an account that the agent cannot run."""

from portside import agents, channels
from portside.agents.base import Agent
from portside.errors import UsageError
from portside.plan.manifest import ChannelManifest


def require_supported(agent: Agent, channel_id: str) -> ChannelManifest:
    manifest = channels.get_manifest(channel_id)
    name = channels.get_manifest(manifest.channel_id).name
    if manifest.channel_id not in agent.channels:
        usable = ", ".join(key for key in channels.load_manifests() if key in agent.channels)
        remedy = f"It has: {usable}."
        if other := next((key for key in agents.list_ids() if manifest.channel_id in agents.get(key).channels), ""):
            remedy += f" For {name}, run `portside onboard NAME --agent {other} --channel {manifest.channel_id}`."
        raise UsageError(f"{agent.name} {agent.pinned_version} has no {name} channel.", remedy)
    if manifest.id not in agent.channels:
        remedy = f"Give the other bot a second sandbox: `portside onboard NAME --channel {manifest.channel_id}`."
        raise UsageError(f"{agent.name} runs only one {name} account.", remedy)
    return manifest
