"""From manifests and answers to a plan."""

from collections.abc import Mapping

from portside.plan.manifest import ChannelManifest
from portside.plan.types import ChannelSetting, CredentialBinding, Plan, PlannedChannel, hash_text

# By input id, secrets included.
Answers = Mapping[str, str]


def compile_channel(manifest: ChannelManifest, answers: Answers, *, configured: bool = True) -> PlannedChannel:
    """Keep each setting, and of each secret only its hash. Defaults stay in the manifest."""
    return PlannedChannel(
        id=manifest.id,
        auth_mode=manifest.auth_mode,
        configured=configured,
        settings=tuple(ChannelSetting(i.id, i.variable, answers[i.id]) for i in manifest.settings if answers.get(i.id)),
        bindings=tuple(
            CredentialBinding(i.variable, hash_text(answers[i.id])) for i in manifest.secrets if answers.get(i.id)
        ),
    )


def with_channel(plan: Plan, channel: PlannedChannel, workflow: str) -> Plan:
    """Add the channel, or replace the one of that id. Order is by id, so equal answers give equal plans."""
    others = [other for other in plan.channels if other.id != channel.id]
    channels = tuple(sorted([*others, channel], key=lambda each: each.id))
    return plan if plan.channel(channel.id) == channel else Plan(plan.sandbox_name, plan.agent, workflow, channels)
