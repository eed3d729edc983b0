import pytest

from portside import channels
from portside.domain.narrowing import keep_restrictions
from portside.plan.compile import compile_channel
from portside.plan.types import Plan


def plan_of(**answers):
    planned = (compile_channel(channels.get_manifest(key), values) for key, values in sorted(answers.items()))
    return Plan("ada", "tiny", channels=tuple(planned))


@pytest.mark.parametrize(
    ("channel", "setting", "before", "attempted", "kept"),
    [
        ("telegram", "allowedIds", "1,2", "1", "1"),
        ("telegram", "allowedIds", "1,2", "1,3", "1"),
        ("telegram", "allowedIds", "1,2", "2,1,3", "1,2"),
        ("telegram", "allowedIds", "*", "1", "1"),
        ("telegram", "allowedIds", "1", "*", "1"),
        ("telegram", "allowedIds", "1", "", None),
        ("telegram", "groupPolicy", "open", "", "allowlist"),
        ("telegram", "groupPolicy", "", "open", None),
        ("telegram", "groupPolicy", "", "disabled", "disabled"),
        ("telegram", "requireMention", "0", "1", "1"),
        ("slack", "allowedChannels", "", "C1", "C1"),
        ("slack", "allowedChannels", "C1", "", "C1"),
        ("slack", "allowedChannels", "C1,C2", "C2,C3", "C2"),
        ("slack", "allowedChannels", "C1", "C2", "C2"),
        ("teams", "webhookPort", "4000", "4001", "4000"),
    ],
)
def test_an_undo_keeps_the_narrower_value(channel, setting, before, attempted, kept):
    plans = (plan_of(**{channel: {setting: value}}) for value in (before, attempted))
    assert keep_restrictions(*plans, channels.load_manifests()).channel(channel).values.get(setting) == kept


def test_a_dropped_channel_stays_stopped_unless_another_was_to_replace_it():
    def active(before, attempted):
        return [channel.id for channel in keep_restrictions(before, attempted, channels.load_manifests()).active]

    assert active(plan_of(slack={}, telegram={}), plan_of(slack={})) == ["slack"]
    assert active(plan_of(telegram={}), plan_of(slack={})) == ["telegram"]
