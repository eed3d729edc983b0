"""What goes into Hermes's config.yaml and .env."""

import io
import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from dotenv import dotenv_values
from hypothesis import given
from hypothesis import strategies as st

from portside.agents.cache import AgentCache
from portside.agents.hermes import AGENT, config, runtime
from portside.agents.hermes.channels import get_mappings
from portside.errors import Failure
from portside.spec import AgentInputs, CommandResult, ModelInputs

TELEGRAM = {"botToken": "1:held", "allowedIds": "42,43", "requireMention": "1", "groupPolicy": "allowlist"}


def setup(overrides=None, *, model="gpt-5-mini", active=True, **values):
    choice = ModelInputs("openai", "openai-responses", "https://api.openai.com/v1", model, "held")
    channels = {"telegram": TELEGRAM | {"edition": "1"} | values} if active else {}
    return AgentInputs("ada", "1", Path("/cache"), choice, channels, overrides or {}, "Asia/Tokyo", "local")


def test_overrides_change_defaults_and_not_the_model():
    document = config.render(
        setup({"model": {"context_length": 200_000, "default": "other"}, "telegram": {"reactions": True}})
    )
    assert (document["model"]["context_length"], document["model"]["default"]) == (200_000, "gpt-5-mini")
    assert (document["telegram"], document["timezone"]) == ({"reactions": True}, "Asia/Tokyo")


def test_overrides_cannot_revive_a_stopped_channel():
    block = {"enabled": True, "token": "1:mine"}
    overrides = {"telegram": block, "platforms": {"telegram": block, "irc": block}, "TELEGRAM_BOT_TOKEN": "1:mine"}
    overrides["gateway"] = dict(overrides)
    assert config.render(setup(overrides, active=False)) == config.render(
        setup({"gateway": {"platforms": {}}}, active=False)
    )


@pytest.mark.parametrize("key", ["allow_from", "group_allow_from", "group_allowed_chats", "allow_bots", "dm_policy"])
def test_overrides_cannot_widen_an_allowlist(key):
    block = {key: ["666"], "extra": {key: ["666"]}}
    overrides = {"telegram": block, "platforms": {"telegram": block}, "GATEWAY_ALLOWED_USERS": "666"}
    assert "666" not in yaml.safe_dump(config.render(setup(overrides | {"gateway": overrides})))


def test_ignored_overrides_are_named():
    overrides = {
        "model": {"default": "other", "context_length": 200_000},
        "telegram": {"reactions": True, "extra": {"allow_from": ["666"]}},
        "gateway": {"platforms": {"irc": {}, "slack": {"enabled": True}}},
        "GATEWAY_ALLOWED_USERS": "666",
        "mcp_servers": {"notes": {"enabled": True}},
    }
    assert AGENT.list_ignored_overrides(overrides) == [
        "model.default",
        "telegram.extra.allow_from",
        "gateway.platforms.irc",
        "gateway.platforms.slack.enabled",
        "GATEWAY_ALLOWED_USERS",
    ]


def test_whatever_the_plan_decides_is_named_as_ignored():
    def leaves(value, path):
        if isinstance(value, dict):
            return [leaf for key, item in value.items() for leaf in leaves(item, [*path, key])]
        return [".".join(path)]

    decided = config._render_enforced(setup())
    assert AGENT.list_ignored_overrides(decided) == leaves(decided, [])


@pytest.mark.parametrize(("backend", "reader"), [(None, "portside"), ("brave-free", "portside"), ("exa", None)])
def test_pages_are_fetched_directly_unless_a_service_is_chosen(backend, reader):
    assert config.render(setup({"web": {"backend": backend}}))["web"].get("extract_backend") == reader


@pytest.mark.parametrize(("allowed", "everyone"), [("42", "false"), ("", "false"), ("42,*", "true")])
def test_only_a_star_opens_a_channel(allowed, everyone):
    variables = config.render_env(setup(allowedIds=allowed))
    assert (variables["TELEGRAM_ALLOWED_USERS"], variables["TELEGRAM_ALLOW_ALL_USERS"]) == (allowed, everyone)
    assert config.render(setup(allowedIds=allowed))["unauthorized_dm_behavior"] == "ignore"


@given(st.lists(st.sampled_from(["${HOME}", "$", "{", "}", "\\", '"', "'", "\n", "\r", "#", " ", "A=", "n", "é"])))
def test_text_stays_text_in_the_env_file(pieces):
    text = config.format_dotenv({"NAME": "".join(pieces), "NEXT": "1"})
    assert dotenv_values(stream=io.StringIO(text)) == {"NAME": "".join(pieces), "NEXT": "1"}
    assert "A=" not in text


@pytest.mark.parametrize("model", ["no", "1.10", "a: b #c", "${HOME}", "x\nplatforms: {}"])
def test_text_stays_text_in_the_config(model):
    launch = AGENT.render(setup(model=model))
    written = yaml.safe_load(launch.settings["hermes/config.yaml"])["model"]["default"]
    variables = {"HOME": "/home/agent", **launch.environment}
    assert re.sub(r"\$\{([^}]+)}", lambda found: variables[found[1]], written) == model


def test_only_a_reissued_token_needs_no_restart():
    running = AGENT.render(setup())
    assert AGENT.render(setup(edition="2")) != running
    assert not AGENT.render(setup(edition="2")).needs_restart(running)
    assert AGENT.render(setup(allowedIds="42")).needs_restart(running)


def test_only_the_chosen_channels_libraries_are_mounted():
    assert list(AGENT.render(setup()).mounts) == ["/opt/hermes", "/opt/hermes-extras/telegram"]
    assert list(AGENT.render(setup(active=False)).mounts) == ["/opt/hermes"]


def test_a_cache_of_the_last_release_starts_offline_and_gains_the_tools_later(tmp_path, monkeypatch):
    def unreachable(*_):
        raise Failure("No registry.", "")

    monkeypatch.setattr(runtime, "OWN_PYTHON_SUPPORTED", True)
    cache, choice = AgentCache(tmp_path), replace(setup(active=False), cache=tmp_path, version=runtime.PINNED_VERSION)
    AGENT.render(choice).mounts["/opt/hermes"].mkdir()
    monkeypatch.setattr(AgentCache, "install_wheels", unreachable)
    AGENT.install(cache, runtime.PINNED_VERSION, [])
    assert list(AGENT.render(choice).mounts) == ["/opt/hermes"] and not AGENT.is_installed(
        cache, runtime.PINNED_VERSION, []
    )
    assert AGENT.can_run(cache, runtime.PINNED_VERSION, [])

    monkeypatch.setattr(AgentCache, "install_wheels", lambda *_: None)
    AGENT.install(cache, runtime.PINNED_VERSION, [])
    assert "/opt/hermes-extras/tools" in AGENT.render(choice).mounts and AGENT.is_installed(
        cache, runtime.PINNED_VERSION, []
    )


@pytest.mark.parametrize("text", ["- a", "a: [sk-secret", "a: &x [1]\nb: *x", "1: a", "a: \0", "a: !!python/name:id"])
def test_unreadable_overrides_are_refused_unquoted(text):
    with pytest.raises(ValueError) as refusal:
        AGENT.read_overrides(text)
    assert "sk-secret" not in str(refusal.value)


@pytest.mark.parametrize("output", ["", "[]", '{"platforms": 1}', '{"platforms": {"telegram": "up"}}'])
def test_a_damaged_health_report_is_no_report(output):
    assert AGENT.parse_health(CommandResult(0, output, "")) is None


@pytest.mark.parametrize(
    "name", sorted({"core", runtime.TOOLS_EXTRA, *(each.extra for each in get_mappings().values())} - {""})
)
def test_each_lock_has_hashes_and_names_no_registry(name):
    lock = (runtime.LOCKS / f"{name}.txt").read_text()
    assert "://" not in lock
    assert all("==" in entry and "--hash=sha256:" in entry for entry in lock.replace("\\\n", "").splitlines())
