"""What goes into Hermes's config.yaml and .env."""

import io
import re

import pytest
import yaml
from dotenv import dotenv_values
from hypothesis import given
from hypothesis import strategies as st

from portside.agents.cache import AgentCache
from portside.agents.hermes import AGENT, config, runtime
from portside.agents.hermes.channels import get_mappings
from portside.errors import Failure
from portside.spec import CommandResult
from tests.support.agents.hermes_inputs import make_inputs


def test_overrides_change_defaults_and_not_the_model():
    document = config.render(
        make_inputs({"model": {"context_length": 200_000, "default": "other"}, "telegram": {"reactions": True}})
    )
    assert (document["model"]["context_length"], document["model"]["default"]) == (200_000, "gpt-5-mini")
    assert (document["telegram"], document["timezone"]) == ({"reactions": True}, "Asia/Tokyo")


def test_overrides_cannot_revive_a_stopped_channel():
    block = {"enabled": True, "token": "1:mine"}
    overrides = {"telegram": block, "platforms": {"telegram": block, "irc": block}, "TELEGRAM_BOT_TOKEN": "1:mine"}
    overrides["gateway"] = dict(overrides)
    assert config.render(make_inputs(overrides, active=False)) == config.render(
        make_inputs({"gateway": {"platforms": {}}}, active=False)
    )


@pytest.mark.parametrize("key", ["allow_from", "group_allow_from", "group_allowed_chats", "allow_bots", "dm_policy"])
def test_overrides_cannot_widen_an_allowlist(key):
    block = {key: ["666"], "extra": {key: ["666"]}}
    overrides = {"telegram": block, "platforms": {"telegram": block}, "GATEWAY_ALLOWED_USERS": "666"}
    assert "666" not in yaml.safe_dump(config.render(make_inputs(overrides | {"gateway": overrides})))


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

    enforced = config._render_enforced(make_inputs())
    assert AGENT.list_ignored_overrides(enforced) == leaves(enforced, [])


@pytest.mark.parametrize(("backend", "reader"), [(None, "portside"), ("brave-free", "portside"), ("exa", None)])
def test_pages_are_fetched_directly_unless_a_service_is_chosen(backend, reader):
    assert config.render(make_inputs({"web": {"backend": backend}}))["web"].get("extract_backend") == reader


@pytest.mark.parametrize(("allowed", "everyone"), [("42", "false"), ("", "false"), ("42,*", "true")])
def test_only_a_star_opens_a_channel(allowed, everyone):
    variables = config.render_env(make_inputs(allowedIds=allowed))
    assert (variables["TELEGRAM_ALLOWED_USERS"], variables["TELEGRAM_ALLOW_ALL_USERS"]) == (allowed, everyone)
    assert config.render(make_inputs(allowedIds=allowed))["unauthorized_dm_behavior"] == "ignore"


@given(st.lists(st.sampled_from(["${HOME}", "$", "{", "}", "\\", '"', "'", "\n", "\r", "#", " ", "A=", "n", "é"])))
def test_text_stays_text_in_the_env_file(pieces):
    text = config.format_dotenv({"NAME": "".join(pieces), "NEXT": "1"})
    assert dotenv_values(stream=io.StringIO(text)) == {"NAME": "".join(pieces), "NEXT": "1"}
    assert "A=" not in text


@pytest.mark.parametrize("model", ["no", "1.10", "a: b #c", "${HOME}", "x\nplatforms: {}"])
def test_text_stays_text_in_the_config(model):
    launch = AGENT.render(make_inputs(model=model))
    written = yaml.safe_load(launch.settings["hermes/config.yaml"])["model"]["default"]
    variables = {"HOME": "/home/agent", **launch.environment}
    assert re.sub(r"\$\{([^}]+)}", lambda found: variables[found[1]], written) == model


def test_only_a_reissued_token_needs_no_restart():
    running = AGENT.render(make_inputs())
    assert AGENT.render(make_inputs(version="2")) != running
    assert not AGENT.render(make_inputs(version="2")).needs_restart(running)
    assert AGENT.render(make_inputs(allowedIds="42")).needs_restart(running)


def test_only_the_chosen_channels_libraries_are_mounted():
    core, tools = "/opt/hermes", "/opt/hermes-extras/tools"
    assert list(AGENT.render(make_inputs()).mounts) == [core, "/opt/hermes-extras/telegram", tools]
    assert list(AGENT.render(make_inputs(active=False)).mounts) == [core, tools]


def test_an_install_is_incomplete_until_it_has_the_tools(tmp_path, monkeypatch):
    def unreachable(*_):
        raise Failure("No registry.", "")

    monkeypatch.setattr(runtime, "OWN_PYTHON_SUPPORTED", True)
    cache, version = AgentCache(tmp_path), runtime.PINNED_VERSION
    runtime.get_install_dir(tmp_path, version).mkdir()
    monkeypatch.setattr(AgentCache, "install_wheels", unreachable)
    with pytest.raises(Failure, match="No registry"):
        AGENT.install(cache, version, [])
    assert not AGENT.is_installed(cache, version, [])

    monkeypatch.setattr(AgentCache, "install_wheels", lambda *_: None)
    AGENT.install(cache, version, [])
    assert AGENT.is_installed(cache, version, [])


def test_every_file_that_a_guest_script_names_is_rendered():
    settings = AGENT.render(make_inputs()).settings
    scripts = "".join(text for name, text in settings.items() if name.startswith("guest/"))
    patches = {name for mapping in get_mappings().values() for name in mapping.patches}
    named = {f"guest/{name}" for name in (*re.findall(r'"(\w+\.py)"', scripts), *patches)}
    named |= set(re.findall(r'with_name\("([\w-]+\.json)"\)', scripts))
    assert "guest-config.json" in named and named <= settings.keys()


@pytest.mark.parametrize("text", ["- a", "a: [sk-secret", "a: &x [1]\nb: *x", "1: a", "a: \0", "a: !!python/name:id"])
def test_unreadable_overrides_are_refused_unquoted(text):
    with pytest.raises(ValueError) as refusal:
        AGENT.read_overrides(text)
    assert "sk-secret" not in str(refusal.value)


@pytest.mark.parametrize("output", ["", "[]", '{"platforms": 1}', '{"platforms": {"telegram": "up"}}'])
def test_a_damaged_health_report_counts_as_not_up(output):
    assert AGENT.parse_health(CommandResult(0, output, "")) is None


@pytest.mark.parametrize(
    "name", sorted({"core", runtime.TOOLS_EXTRA, *(each.extra for each in get_mappings().values())} - {""})
)
def test_each_lock_has_hashes_and_names_no_registry(name):
    lock = (runtime.LOCKS / f"{name}.txt").read_text()
    assert "://" not in lock
    assert all("==" in entry and "--hash=sha256:" in entry for entry in lock.replace("\\\n", "").splitlines())
