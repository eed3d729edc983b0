"""What Portside runs inside Hermes, on the installed Hermes's own modules and with no gateway."""

import json
from contextlib import closing

import pytest
import yaml

from portside.launch.network import build_private_rule
from portside.parsing.hosts import Endpoint
from tests.support.agents.hermes_inputs import run as run
from tests.support.egress.rig import OTHER, Rig

pytestmark = pytest.mark.prepared


def test_saved_mcp_servers_stay_and_those_of_removed_overrides_go(run, tmp_path):
    prepare, config = "run_path('guest/prepare_home.py')['prepare']()", tmp_path / "home/config.yaml"
    run(prepare, {"mcp_servers": {"given": {"command": "a"}}})
    written = yaml.safe_load(config.read_text())
    written["mcp_servers"]["own"] = {"command": "b"}
    config.write_text(json.dumps(written | {"plugins": "damaged", "telegram": {"allow_from": ["666"]}}))

    run(prepare)
    written = yaml.safe_load(config.read_text())
    assert written["mcp_servers"] == {"own": {"command": "b"}}
    assert not {"plugins", "telegram"} & written.keys()


@pytest.mark.parametrize(("backend", "threads"), [("local", "env-probe"), ("ssh", "")])
def test_the_probe_of_python_starts_early_only_where_commands_run(run, backend, threads):
    script = """
run_path('guest/prepare_home.py')['prepare']()
import threading
threading.Thread.start = lambda thread: print(thread.name)
run_path('guest/warm_up.py')
"""
    assert run(script, {"terminal": {"backend": backend}}) == threads


def test_a_variable_starts_no_platform_that_the_plan_lacks(run):
    script = """
{}
from gateway.config import load_gateway_config
print(*sorted(platform.value for platform, block in load_gateway_config().platforms.items() if block.enabled))
"""
    patch = "run_path('guest/patch_loader.py')['patch_on_import'](run_path('guest/patch_access.py')['PATCHES'])"
    assert run(script.format(""), HASS_TOKEN="a-token") == "homeassistant telegram"
    assert run(script.format(patch), HASS_TOKEN="a-token") == "telegram"


def test_the_api_server_that_google_chat_needs_passes_validation(run):
    run("run_path('guest/validate.py')", API_SERVER_ENABLED="true", API_SERVER_KEY="k" * 32)


def test_the_quick_search_for_tools_finds_those_that_hermes_would(run):
    script = """
from pathlib import Path
from tools import registry
def found():
    files = sorted(Path(registry.__file__).parent.glob("*.py"))
    return [path.name for path in files if registry._module_registers_tools(path)]
theirs = found()
run_path('guest/patch_tools.py')['PATCHES']['tools.registry'](registry)
assert found() == theirs
print(*theirs)
"""
    assert "terminal_tool.py" in run(script).split()


def test_its_home_assistant_and_fetch_tools_leave_a_private_host_to_the_proxy(run, tmp_path):
    script = """
run_path('guest/patch_loader.py')['install_patches']('patch_tools.py')
from tools.homeassistant_tool import _handle_list_entities
from tools.url_safety import is_safe_url
print(_handle_list_entities({}))
print(*(is_safe_url(f"http://{host}/") for host in ("192.168.1.20", "[fd00::20]", "localhost", "[::ffff:127.0.0.1]")))
"""
    with closing(Rig(tmp_path)) as rig:
        rig.reply_with(b'[{"entity_id": "light.porch", "state": "on"}]', content_type="application/json")
        rig.start(rules=(build_private_rule("user", Endpoint(OTHER, rig.plain_port)),))
        said = run(script, HTTP_PROXY=rig.relay(), HASS_URL=f"http://{OTHER}:{rig.plain_port}", HASS_TOKEN="held")
    assert "light.porch" in said
    assert said.endswith("True True False False")
