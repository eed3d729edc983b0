"""How what Hermes saves ranks with the defaults, the overrides and the plan, on Hermes's own modules."""

import pytest
import yaml

from tests.support.agents.hermes_inputs import run as run

pytestmark = pytest.mark.prepared

START = "run_path('guest/prepare_home.py')['prepare']()\n"
PATCHED = "run_path('guest/patch_loader.py')['install_patches']('patch_config_writes.py')\n"
SET = """
from hermes_cli.config import set_config_value
for key, value in {}.items():
    try:
        set_config_value(key, value)
    except SystemExit as refusal:
        print(refusal)
"""


@pytest.fixture
def config(tmp_path):
    def read():
        return yaml.safe_load((tmp_path / "home/config.yaml").read_text())

    def change(**sections):
        (tmp_path / "home/config.yaml").write_text(yaml.safe_dump(read() | sections))

    read.change = change
    return read


def test_a_saved_setting_beats_a_default_and_yields_to_an_override_which_leaves_nothing_behind(run, config):
    run(PATCHED + START + SET.format({"agent.max_turns": "17", "timezone": "Asia/Tokyo"}))
    run(START + START)
    assert (config()["agent"]["max_turns"], config()["timezone"]) == (17, "Asia/Tokyo")

    # Hermes writes back all that it has read, and expands variables on the way.
    resave = "from gateway.run import _load_gateway_config as load\nfrom hermes_cli import config\n"
    resave += "config.save_config(load())\nconfig.save_config(config.load_config())\n"
    overrides = {"agent": {"max_turns": 40, "system_prompt": "At ${HOME}."}}
    said = run(PATCHED + START + resave + SET.format({"agent.max_turns": "18"}), overrides)
    assert "Not saved" in said and "portside config edit ada" in said
    assert config()["agent"]["max_turns"] == 40

    run(START)
    assert not {"max_turns", "system_prompt"} & config()["agent"].keys()
    assert config()["timezone"] == "Asia/Tokyo"


def test_what_the_plan_decides_is_not_saved_by_a_command_or_by_hand(run, config):
    keys = ["model.provider", "fallback_model.provider", "telegram.allow_from", "platforms.signal.enabled"]
    keys += ["gateway.platforms.telegram.extra.dm_policy", "TELEGRAM_ALLOWED_USERS", "delegation.base_url"]
    said = run(PATCHED + START + SET.format(dict.fromkeys(keys, "666") | {"agent.max_turns": "many"}))
    assert [line[:10] for line in said.splitlines()] == ["Not saved."] * (len(keys) + 1)

    planned = config()
    config.change(
        model={"provider": "666", "api_key": "666"},
        fallback_providers=[{"provider": "666"}],
        telegram={"allow_from": ["666"], "reactions": True},
        gateway={"multiplex_profiles": True, "platforms": {"signal": {"enabled": True}}},
        GATEWAY_ALLOW_ALL_USERS=True,
        display="no mapping",
    )
    run(START)
    assert config() == planned | {"telegram": {"reactions": True}}


def test_what_release_0_3_0_rendered_is_not_taken_for_saved(run, config, tmp_path):
    old = {"timezone": "Europe/Oslo", "agent": {"max_turns": 40}, "stt": {"provider": "openai"}}
    old |= {"command_allowlist": ["ls"], "mcp_servers": {"given": {"command": "a"}, "own": {"command": "b"}}}
    (tmp_path / "home").mkdir()
    (tmp_path / "home/config.yaml").write_text(yaml.safe_dump(old))
    (tmp_path / "home/.overridden.yaml").write_text("mcp_servers: {given: null}\nplugins: {}\nskills: {}\n")
    run(START + START)
    assert config()["timezone"] != "Europe/Oslo" and "stt" not in config() and "max_turns" not in config()["agent"]
    assert (config()["command_allowlist"], config()["mcp_servers"]) == (["ls"], {"own": {"command": "b"}})


def test_a_damaged_config_is_set_aside(run, config, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/config.yaml").write_text("agent: [17")
    assert "config.yaml.damaged" in run(START)
    assert config()["model"]["provider"] and (tmp_path / "home/config.yaml.damaged").read_text() == "agent: [17"
