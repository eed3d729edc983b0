"""Works out which part of a change narrows access, since that part stays when the rest is rolled back."""

from collections.abc import Mapping

from portside.parsing.values import ANYONE, split_ids
from portside.plan.change import set_values, stop_channel
from portside.plan.manifest import ChannelInput, ChannelManifest
from portside.plan.types import Plan


def keep_restrictions(before: Plan, attempted: Plan, manifests: Mapping[str, ChannelManifest]) -> Plan:
    """Return `before`, less the access that `attempted` took away."""
    plan = before
    was_active, active = ({channel.id for channel in each.active} for each in (before, attempted))
    for channel in before.channels:
        manifest, changed = manifests.get(channel.id), attempted.channel(channel.id)
        if manifest and changed:
            old, new = manifest.with_defaults(channel.values), manifest.with_defaults(changed.values)
            narrower = {item.id: _choose_narrower(item, old[item.id], new[item.id]) for item in manifest.settings}
            plan = set_values(plan, manifest, {key: value for key, value in narrower.items() if value != old[key]})
    # A failed move from one channel to another must leave the first one answering.
    if active <= was_active:
        for channel_id in sorted(was_active - active):
            plan = stop_channel(plan, channel_id)
    return plan


def _choose_narrower(item: ChannelInput, old: str, new: str) -> str:
    if old in item.narrowest_first and new in item.narrowest_first:
        return min(old, new, key=item.narrowest_first.index)
    if item.allowlist:
        return _intersect(old, new)
    if item.empty_means_any:
        # Such a list cannot say "none", so with no id in common it becomes the new one.
        return (_intersect(old, new) or new) if old and new else old or new
    return old


def _intersect(old: str, new: str) -> str:
    before, after = split_ids(old), split_ids(new)
    if ANYONE in after or set(before) <= set(after):
        return old
    return ",".join(each for each in after if each in before or ANYONE in before)
