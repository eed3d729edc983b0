"""What goes into openclaw.json."""

from pathlib import Path

import pytest

from portside.agents.openclaw import config
from portside.spec import ModelSetup, Setup


def rendered(overrides=None, *, allowed="42,43", model="gpt-5-mini", active=True):
    telegram = {"botToken": "1:held", "allowedIds": allowed, "requireMention": "1", "groupPolicy": "allowlist"}
    choice = ModelSetup("openai", "openai-responses", "https://api.openai.com/v1", model, "held")
    channels = {"telegram": telegram | {"edition": "1"}} if active else {}
    return config.render(Setup("ada", "1", Path("/cache"), choice, channels, overrides or {}, "Asia/Tokyo", "local"))


def test_overrides_merge_with_the_defaults():
    document = rendered(
        {
            "agents": {"defaults": {"userTimezone": "UTC", "heartbeat": {"every": "0m"}}},
            "channels": {"telegram": {"textChunkLimit": 500}},
        }
    )
    defaults = document["agents"]["defaults"]
    assert (defaults["userTimezone"], defaults["heartbeat"]) == ("UTC", {"every": "0m"})
    assert defaults["workspace"] == rendered()["agents"]["defaults"]["workspace"]
    assert document["channels"]["telegram"] == rendered()["channels"]["telegram"] | {"textChunkLimit": 500}


def test_overrides_cannot_revive_a_stopped_channel():
    overrides = {"channels": {"telegram": {"enabled": True, "botToken": "1:mine"}, "irc": {"enabled": True}}}
    assert rendered(overrides, active=False)["channels"] == {}


@pytest.mark.parametrize(
    "overrides",
    [
        {"channels": {"telegram": {"dmPolicy": "open", "allowFrom": ["*"]}}},
        {"channels": {"telegram": {"groupPolicy": "open", "groupAllowFrom": ["666"]}}},
        {"channels": {"telegram": {"groups": {"*": {"allowFrom": ["666"], "groupPolicy": "open"}}}}},
        {"channels": {"telegram": {"accounts": {"other": {"dmPolicy": "open"}}, "defaultAccount": "other"}}},
        {"channels": {"telegram": {"botToken": "2:mine", "configWrites": True}}},
        {"commands": {"ownerAllowFrom": ["telegram:666"]}},
        {"agents": {"defaults": {"model": {"primary": "other/model"}}}},
        {"gateway": {"bind": "lan", "reload": {"mode": "off"}}},
    ],
)
def test_overrides_cannot_change_what_the_plan_decides(overrides):
    assert rendered(overrides) == rendered()


def test_a_variable_in_the_users_text_stays_text():
    document = rendered(model="${HOME}/$5")
    assert document["agents"]["defaults"]["model"]["primary"] == "portside/$${HOME}/$5"
    assert document["models"]["providers"]["portside"]["models"][0]["id"] == "$${HOME}/$5"


@pytest.mark.parametrize(
    ("allowed", "policy", "admitted", "owners"),
    [
        ("42,43", "allowlist", ["42", "43"], ["telegram:42"]),
        ("*", "open", ["*"], []),
        ("*,42", "open", ["*", "42"], ["telegram:42"]),
        ("", "disabled", [], []),
    ],
)
def test_who_is_admitted_and_who_owns(allowed, policy, admitted, owners):
    document = rendered(allowed=allowed)
    telegram = document["channels"]["telegram"]
    assert (telegram["dmPolicy"], telegram["allowFrom"], telegram["groupAllowFrom"]) == (policy, admitted, admitted)
    assert document["commands"]["ownerAllowFrom"] == owners


def test_the_runs_plugin_loads_beside_the_users_own():
    entries = {"mine": {"enabled": True}, "portside-runs": {"enabled": False}}
    own = {"allow": ["mine"], "deny": ["other", "portside-runs"], "load": {"paths": ["~/mine"]}, "entries": entries}
    plugins = rendered({"plugins": own})["plugins"]
    assert (plugins["allow"], plugins["deny"]) == (["mine", "portside-runs"], ["other"])
    assert plugins["load"]["paths"] == ["/etc/portside/portside-runs", "~/mine"]
    assert all(plugins["entries"][name]["enabled"] for name in entries)
    assert rendered({"plugins": {"allow": []}})["plugins"]["allow"] == []
