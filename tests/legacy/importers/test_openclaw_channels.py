"""OpenClaw's accounts and groups, as the importer reads them and as the sandbox's OpenClaw is then configured."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest

from portside import channels
from portside.agents.openclaw import config
from portside.agents.openclaw.setting_rules import SCHEMA
from portside.legacy.convert import convert_candidate
from portside.legacy.summary import describe_channel
from portside.parsing.groups import is_clean_rule
from portside.plan.types import GroupRule, hash_text
from portside.spec import AgentInputs, ChannelInputs, ModelInputs
from tests.support.harness.old_openclaw import TOKEN, Install

SECOND = "7002:telegram-token-of-another-bot"
LOGINS = {
    "telegram": {"botToken": TOKEN},
    "slack": {"botToken": "xoxb-old-bot", "appToken": "xapp-old-app"},
    "discord": {"token": "a.discord.token"},
    "matrix": {"homeserver": "https://m.example", "accessToken": "a-matrix-token"},
    "msteams": {"appId": "app", "tenantId": "t", "appPassword": "teams-password"},
    "googlechat": {"serviceAccount": {"private_key": "a-private-key"}, "audience": "1"},
    "whatsapp": {},
}
VALIDATOR = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_bytes()))
ANN, BEN = "+15550100101", "+15550100102"


@pytest.fixture
def old(tmp_path):
    return Install(tmp_path / "home")


def render(old):
    """Return the sandbox's openclaw.json, once the plan, the rules and the overrides have been found valid."""
    plan, inputs = convert_candidate(old.found, "id", "ada").sandbox.plan, {}
    for channel in plan.active:
        manifest = channels.get_manifest(channel.id)
        assert all(is_clean_rule(manifest, rule) for rule in channel.groups)
        held = {item.id: "held" for item in manifest.secrets}
        inputs[channel.id] = ChannelInputs(manifest.with_defaults(channel.values), held, groups=channel.groups)
    overrides = json.loads(old.found.overrides)
    assert config.list_ignored(overrides) == []
    model = ModelInputs("openai", "openai-responses", "https://api.openai.com/v1", "a", "held")
    document = config.render(AgentInputs("ada", "", Path(), model, inputs, overrides, "UTC", "local"))
    for key, block in document["channels"].items():
        for account in block.get("accounts", {"": block}).values():
            parts = {name: account[name] for name in ("groups", "guilds", "channels", "teams", "dm") if name in account}
            VALIDATOR.validate({"channels": {key: parts}})
    return document


def carry(old, key, block, **rest):
    old.write("credentials/whatsapp/default/creds.json", {"me": {"id": "15550100100:3@s.whatsapp.net"}})
    old.read({"channels": {key: LOGINS[key] | block}, **rest})
    return render(old)["channels"][key]


def losses(old):
    return "\n".join(note.text for note in old.found.notes if note.kind != "warning" and note.channel)


def summarize(old):
    return {each.id: (each.active, each.values.get("allowedIds")) for each in old.found.channels}


def test_every_account_comes_with_what_it_inherits(old):
    old.write("credentials/telegram-night-shift-allowFrom.json", {"allowFrom": [7]})
    old.write("second", SECOND)
    accounts = {
        "Night Shift": {"tokenFile": "~/.openclaw/second", "historyLimit": 5},
        "open": {"botToken": "7003:a-third-token", "allowFrom": ["*"], "dmPolicy": "open", "groups": {}},
        "off": {"botToken": "7004:a-fourth-token", "allowFrom": [2], "enabled": False},
        "twin": {},
    }
    block = {"botToken": TOKEN, "allowFrom": [1], "groups": {"-5": {}}, "linkPreview": False, "accounts": accounts}
    old.read({"channels": {"telegram": block}})
    assert summarize(old) == {
        "telegram": (True, "1"),
        "telegram:night-shift": (True, "1,7"),
        "telegram:off": (False, "2"),
        "telegram:open": (True, "1"),
    }
    assert old.found.channels[1].bindings[0].hash == hash_text(SECOND)
    assert "twin is left out with its settings: its bot is default's" in old.said
    assert losses(old) == ""
    telegram = render(old)["channels"]["telegram"]
    night = telegram["accounts"]["night-shift"]
    assert (telegram["linkPreview"], night["historyLimit"]) == (False, 5)
    # Approval by pairing never counted in groups.
    assert night["groups"] == {"-5": {"requireMention": True, "allowFrom": ["1"]}}
    assert telegram["accounts"]["open"]["groupPolicy"] == "disabled"


@pytest.mark.parametrize(
    ("names", "scope", "ids"),
    [
        (["main"], "main", ["telegram"]),
        (["main"], "per-account-channel-peer", ["telegram:main"]),
        (["a-b", "a_b", "c_"], "main", ["telegram:a-b", "telegram:a_b-2", "telegram:c"]),
    ],
)
def test_a_default_account_with_no_token_is_no_bot(old, names, scope, ids):
    accounts = {name: {"botToken": f"{TOKEN}{name}"} for name in names} | {"default": {"dmPolicy": "pairing"}}
    old.read({"channels": {"telegram": {"accounts": accounts}}, "session": {"dmScope": scope}})
    assert summarize(old) == dict.fromkeys(ids, (True, None))
    assert "default" not in old.said
    render(old)


@pytest.mark.parametrize(("others", "name"), [({}, "default"), ({"home": {"botToken": SECOND}}, "work")])
def test_bindings_reminders_and_heartbeats_follow_their_account(old, others, name):
    matches = [{"accountId": "Work"}, {"accountId": "*"}, {"accountId": "gone"}, {}]
    job = {"store_key": "/a/cron/jobs.json", "job_json": {"delivery": {"channel": "telegram", "accountId": "work"}}}
    document = {
        "channels": {"telegram": {"accounts": {"work": {"botToken": TOKEN}, **others}}},
        "bindings": [{"agentId": "main", "match": {"channel": "telegram", **match}} for match in matches],
        "agents": {"defaults": {"heartbeat": {"target": "telegram", "accountId": "work"}}},
    }
    with old.database("state/openclaw.sqlite", cron_jobs=[job]):
        old.read(document)
        new = old.unpack()
    rendered = render(old)
    assert [each["match"]["accountId"] for each in rendered["bindings"]] == [name, "*"]
    assert rendered["agents"]["defaults"]["heartbeat"]["accountId"] == name
    with closing(sqlite3.connect(new / "state/openclaw.sqlite")) as database:
        assert (
            json.loads(*database.execute("SELECT job_json FROM cron_jobs").fetchone())["delivery"]["accountId"] == name
        )


def test_each_paired_account_keeps_its_files(old):
    for at, name in enumerate(("default", "shop")):
        old.write(f"credentials/whatsapp/{name}/creds.json", {"me": {"id": f"1555010010{at}:3@s.whatsapp.net"}})
        old.write(
            f"openclaw-weixin/accounts/b{at}-im-bot.json", {"token": f"wechat-token-{at}", "userId": "o@im.wechat"}
        )
        old.write(f"openclaw-weixin/accounts/b{at}-im-bot.sync.json", {})
    old.write("openclaw-weixin/accounts.json", ["b0-im-bot", "b1-im-bot"])
    old.read({"channels": {"whatsapp": {"accounts": {"default": {"allowFrom": [BEN]}, "shop": {}, "unpaired": {}}}}})
    assert summarize(old) == {
        "wechat": (True, None),
        "wechat:b1-im-bot": (True, None),
        "whatsapp": (True, BEN),
        "whatsapp:shop": (True, BEN),
        "whatsapp:unpaired": (False, BEN),
    }
    assert set(old.found.paired_channels) == {"whatsapp", "whatsapp:shop"}
    rendered = render(old)["channels"]
    old.unpack()
    assert old.names == {
        *(f".openclaw/credentials/whatsapp/{name}/creds.json" for name in rendered["whatsapp"]["accounts"]),
        *(f".openclaw/openclaw-weixin/accounts/{name}.sync.json" for name in rendered["openclaw-weixin"]["accounts"]),
    }


@pytest.mark.parametrize(("discord", "is_lost"), [({"groupPolicy": "open"}, False), ({"token": "${UNSET}"}, True)])
def test_a_channel_with_no_token_holds_up_no_other(old, discord, is_lost):
    old.read({"channels": {"telegram": LOGINS["telegram"], "discord": discord}})
    assert summarize(old) == {"discord": (False, None), "telegram": (True, None)}
    assert "portside channels start {sandbox} discord" in old.said
    assert bool(losses(old)) == is_lost


def test_a_channel_that_portside_lacks_is_stopped_and_named_as_lost(old):
    channel = old.channel("mattermost", {"appId": "${env.APP}", "domain": "lark"})
    assert (channel.active, channel.values) == (False, {"domain": "lark"})
    assert "nobody is answered there" in losses(old)


@pytest.mark.parametrize("written", ["${env.BOT}", "${bot}", "1:${Bot}", "${BOT}"])
def test_an_unexpanded_reference_is_no_token(old, written):
    old.write(".env", "BOT=${env.OTHER}")
    channel = old.channel("telegram", {"botToken": written, "allowFrom": [1]})
    assert channel.active
    assert (channel.bindings[0].hash, old.found.secrets) == (None, ())
    assert "${" not in json.dumps(json.loads(old.found.overrides).get("channels"))


@pytest.mark.parametrize(
    ("key", "written", "owners", "allowed"),
    [
        ("telegram", ["*"], ["ann@example.org", "@ann", "discord:5"], ["*"]),
        ("telegram", ["*"], ["ann@example.org", "Telegram:5"], ["5", "*"]),
        ("telegram", ["@ann", -100, "TG:2", TOKEN], [], ["2"]),
        ("slack", ["walter", "<@u01a>"], [], ["U01A"]),
        ("googlechat", ["ann@example.org", "8"], [], ["users/8"]),
    ],
)
def test_only_an_id_of_the_channel_is_admitted_or_owns(old, key, written, owners, allowed):
    assert carry(old, key, {"allowFrom": written}, commands={"ownerAllowFrom": owners})["allowFrom"] == allowed
    assert ("not a person's id" in losses(old)) == (written != ["*"])


def test_telegram_groups_and_topics_keep_their_senders(old):
    topics = {"7": {"allowFrom": [4], "requireMention": False}, "8": {"groupPolicy": "disabled"}, "9": {}}
    groups = {
        "*": {},
        "-1": {"groupPolicy": "open", "requireMention": False, "tools": {"deny": ["exec"]}},
        "-2": {"allowFrom": [3], "topics": topics},
        "-3": {"enabled": False},
        "-4": {"allowFrom": ["@ann"]},
    }
    new = carry(old, "telegram", {"allowFrom": [1], "groupAllowFrom": [2], "groups": groups})
    assert (new["allowFrom"], new["groupPolicy"]) == (["1"], "allowlist")
    assert [new["groups"].pop(closed)["enabled"] for closed in ("-3", "-4")] == [False, False]
    assert new["groups"] == {
        "*": {"requireMention": True, "allowFrom": ["2"]},
        "-1": {"requireMention": False, "allowFrom": ["*"], "tools": {"deny": ["exec"]}},
        "-2": {
            "requireMention": True,
            "allowFrom": ["3"],
            "topics": topics | {"7": topics["7"] | {"allowFrom": ["4"]}, "8": {"enabled": False}},
        },
    }


def test_an_open_policy_opens_only_the_listed_telegram_groups(old):
    new = carry(old, "telegram", {"allowFrom": [1], "groupPolicy": "open", "groups": {"-1": {}}})
    assert (new["groupPolicy"], new["groups"]) == ("allowlist", {"-1": {"requireMention": True, "allowFrom": ["*"]}})
    assert carry(old, "telegram", {"allowFrom": [1], "groupPolicy": "open"})["groupPolicy"] == "open"
    assert (old.found.channels[0].groups, losses(old)) == ((), "")


def test_a_telegram_bot_with_no_direct_messages_keeps_its_groups_and_their_limits(old):
    groups = {"-1": {"tools": {"deny": ["exec"]}}}
    new = carry(old, "telegram", {"dmPolicy": "disabled", "allowFrom": [1], "groups": groups})
    assert new["dmPolicy"] == "disabled"
    assert new["groups"] == {"-1": {"requireMention": True, "allowFrom": ["1"], "tools": {"deny": ["exec"]}}}


@pytest.mark.parametrize("policy", ["Disabled", "pairing."])
def test_an_unknown_policy_opens_no_direct_messages_and_is_named(old, policy):
    new = carry(old, "telegram", {"dmPolicy": policy, "allowFrom": [1], "groups": {"-1": {}}})
    assert new["dmPolicy"] == "disabled"
    assert "dmPolicy is none of pairing, allowlist, open, disabled" in losses(old)


@pytest.mark.parametrize("policy", ["Open", "allow-list", ["open"]])
def test_an_unknown_group_policy_opens_no_group_and_is_named(old, policy):
    named, block = "is none of allowlist, open, disabled", {"allowFrom": [1], "groups": {"-1": {}}}
    assert carry(old, "telegram", block | {"groupPolicy": policy})["groupPolicy"] == "disabled"
    assert f"groupPolicy for groups {named}" in losses(old)
    old.read({"channels": {"defaults": {"groupPolicy": policy}, "slack": LOGINS["slack"] | {"allowFrom": ["U1"]}}})
    assert f"groupPolicy for groups {named}" in losses(old)
    groups = {"-1": {"topics": {"5": {"groupPolicy": policy}}}, "-2": {"groupPolicy": policy}}
    assert list(carry(old, "telegram", block | {"groups": groups})["groups"]) == ["-1"]
    assert f"for -2 {named}" in losses(old) and f"for the topic 5 of -1 {named}" in losses(old)


def test_a_closed_direct_chat_stays_closed(old):
    new = carry(old, "telegram", {"allowFrom": [1, 2], "direct": {"2": {"dmPolicy": "disabled"}}})
    assert new["direct"] == {"2": {"enabled": False}}


def test_an_open_policy_keeps_every_slack_channel(old):
    listed = {"c01": {"requireMention": False, "users": ["U2"]}, "C02": {"allow": False}}
    new = carry(old, "slack", {"allowFrom": ["U1"], "groupPolicy": "open", "channels": listed})["channels"]
    assert new["*"] == {"enabled": True, "requireMention": True, "users": ["*"]}
    assert new["C01"] == {"enabled": True, "requireMention": False, "users": ["U2"]}
    assert (new["C02"]["enabled"], losses(old)) == (False, "")


def test_a_limit_on_a_named_channel_is_not_lost_to_the_rule_for_all_others(old):
    listed = {"#board": {"users": ["U1"]}, "C01": {}}
    new = carry(old, "slack", {"allowFrom": ["U1"], "groupPolicy": "open", "channels": listed})
    assert list(new["channels"]) == ["C01"]
    assert "#board had limits" in losses(old)


@pytest.mark.parametrize("others", [{}, {"6": {"roles": ["9"], "users": ["1"]}}])
def test_a_discord_server_keeps_its_list_of_channels(old, others):
    listed = {"help": {"allow": True}, "51": {"users": ["3"], "requireMention": False}, "52": {"allow": False}}
    guilds = carry(old, "discord", {"allowFrom": [1], "guilds": {"5": {"users": ["2"], "channels": listed}, **others}})[
        "guilds"
    ]
    assert list(guilds) == ["5", *others]
    answered = {
        name: (entry["users"], entry.get("requireMention", guilds["5"]["requireMention"]))
        for name, entry in guilds["5"]["channels"].items()
        if entry.get("enabled") is not False
    }
    assert answered == {"help": (["2"], True), "51": (["3"], False)}
    assert ("by a role" in losses(old)) == bool(others)


def test_groups_with_no_allowlist_get_their_owner_or_wait_for_one(old):
    block = {"guilds": {"5": {"users": ["2"]}}}
    assert carry(old, "discord", block)["groupPolicy"] == "disabled"
    assert old.found.channels[0].groups == (GroupRule("5", ("2",)),)
    assert "DISCORD_USER_ID=YOUR_ID" in losses(old)
    new = carry(old, "discord", block, commands={"ownerAllowFrom": ["discord:1"]})
    assert (new["dm"], new["guilds"]["5"]["users"], losses(old)) == ({"enabled": False}, ["2"], "")


def test_matrix_rooms_keep_their_users(old):
    rooms = {"!a:m.example": {"autoReply": True}, "!b:m.example": {"users": ["@c:m.example"]}, "!c": {"account": "x"}}
    block = {"dm": {"allowFrom": ["@a:m.example"]}, "groupAllowFrom": ["@b:m.example"], "rooms": rooms}
    assert carry(old, "matrix", block)["groups"] == {
        "!a:m.example": {"requireMention": False, "users": ["@b:m.example"]},
        "!b:m.example": {"requireMention": True, "users": ["@c:m.example"]},
    }


def test_a_whatsapp_group_that_would_gain_the_owner_is_closed(old):
    block = {"allowFrom": [ANN], "groups": {"12345@g.us": {}}}
    assert carry(old, "whatsapp", block | {"groupAllowFrom": [BEN, ANN]})["groupAllowFrom"] == [ANN, BEN]
    assert losses(old) == ""
    assert list(carry(old, "whatsapp", block | {"groupAllowFrom": [BEN]})["groups"]) == ["00000@g.us"]
    assert f"'12345@g.us' --members {BEN}" in losses(old)


@pytest.mark.parametrize(
    ("key", "person", "part", "closed"),
    [
        ("telegram", "1", "groupPolicy", "disabled"),
        ("slack", "U1", "channels", {"CNONE": {"enabled": True, "requireMention": True, "users": ["U1"]}}),
        ("matrix", "@a:m.example", "groups", {"!none:invalid": {"requireMention": True, "users": ["@a:m.example"]}}),
        ("msteams", "00000000-0000-0000-0000-000000000001", "teams", {"none": {}}),
        ("googlechat", "users/1", "groups", {"*": {"enabled": False, "requireMention": True}}),
    ],
)
def test_disabled_groups_stay_closed(old, key, person, part, closed):
    assert carry(old, key, {"allowFrom": [person], "groupPolicy": "disabled"})[part] == closed
    assert losses(old) == ""


@pytest.mark.parametrize(("key", "person"), [("slack", "U1"), ("matrix", "@a:m.example"), ("whatsapp", ANN)])
def test_the_summary_shows_no_placeholder_for_closed_groups(old, key, person):
    carry(old, key, {"allowFrom": [person], "groupPolicy": "disabled"})
    sandbox = convert_candidate(old.found, "id", "ada").sandbox
    assert describe_channel(old.found, sandbox, sandbox.plan.channel(key)).split("; ")[1:] == ["no groups"]


def test_a_channel_without_rules_closes_a_group_that_would_gain_people(old):
    spaces = {"spaces/A": {"users": ["users/1"]}, "spaces/B": {"users": ["*"]}}
    new = carry(old, "googlechat", {"allowFrom": ["users/1", "users/2"], "groups": spaces})["groups"]
    assert {name: entry["enabled"] for name, entry in new.items()} == {"*": False, "spaces/A": False, "spaces/B": True}
    assert "Nobody is answered in spaces/A" in losses(old)
    assert "spaces/B: whoever is not on the allowlist" in losses(old)


def test_a_reminder_for_a_chat_that_the_proxy_closes_is_named(old):
    def job(to, **rest):
        return {"delivery": {"channel": "telegram", "to": to}, **rest}

    old.write("cron/jobs.json", {"jobs": [job("1"), job("2"), job("-1:topic:7"), job("-2", enabled=False)]})
    agents = {"defaults": {"heartbeat": {"target": "telegram", "to": "-4"}}}
    with old.database("state/openclaw.sqlite", cron_jobs=[{"store_key": "", "job_json": job("telegram:group:-3")}]):
        carry(old, "telegram", {"allowFrom": [1], "groups": {"-1": {}}}, agents=agents)
    assert re.findall(r"posts to the chat (\S+),", losses(old)) == ["-4", "2", "-3"]
    assert "`portside groups allow {sandbox} telegram -3`" in losses(old)
