"""Builds a plan's channels from their manifests and the user's answers."""

from collections.abc import Mapping

from portside.plan.manifest import ChannelManifest
from portside.plan.types import ChannelSetting, Plan, PlannedChannel


def compile_channel(manifest: ChannelManifest, answers: Mapping[str, str]) -> PlannedChannel:
    """Return a channel with the settings among the answers, and no secret. Defaults stay in the manifest."""
    settings = (ChannelSetting(i.id, i.variable, answers[i.id]) for i in manifest.settings if answers.get(i.id))
    return PlannedChannel(manifest.id, manifest.auth_mode, settings=tuple(settings))


def with_channel(plan: Plan, channel: PlannedChannel, workflow: str) -> Plan:
    """Add the channel, or replace the one of that id. Order is by id, so equal answers give equal plans."""
    others = [other for other in plan.channels if other.id != channel.id]
    channels = tuple(sorted([*others, channel], key=lambda each: each.id))
    return plan if plan.channel(channel.id) == channel else Plan(plan.sandbox_name, plan.agent, workflow, channels)
