"""A version of either agent that Portside's patches do not fit is refused, with the patch's name."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from portside.agents.openclaw import AGENT, runtime
from tests.support.agents.hermes_inputs import make_inputs
from tests.support.agents.hermes_inputs import run as run
from tests.support.harness.user import CACHE

pytestmark = pytest.mark.prepared

CHECK = """
try:
    run_path('guest/check_patches.py')
except SystemExit as end:
    print(end.code)
"""
ASKS_ELSEWHERE = """
from gateway.authz_mixin import GatewayAuthorizationMixin as Mixin
Mixin._is_user_authorized = lambda runner, source: bool(runner.pairing_store.list_approved())
"""


def test_every_patch_fits_the_pinned_hermes(run):
    assert run(CHECK) == "False"


def test_a_hermes_that_lacks_a_module_or_a_method_is_refused(run):
    changes = """
import sys
from agent import chat_completion_helpers
from gateway.pairing import PairingStore
del chat_completion_helpers.build_api_kwargs, PairingStore.is_approved
sys.modules["tools.mcp_tool"] = None
"""
    said = run(changes + CHECK)
    assert '"no pairing approvals" does not apply: gateway.pairing has no PairingStore.is_approved' in said
    assert '"limit on the length of replies" does not apply' in said
    assert "tools.mcp_tool cannot be imported" in said and said.endswith("True")


def test_a_hermes_that_admits_a_stranger_despite_the_patches_is_refused(run):
    said = run(ASKS_ELSEWHERE + CHECK)
    assert "admits somebody whom the plan does not" in said and said.endswith("True")


@pytest.fixture
def check_openclaw(tmp_path):
    """Run the check on the installed OpenClaw under another version number, without the files that match."""
    node, install = runtime.get_mounts(CACHE, runtime.PINNED_VERSION).values()
    real, core = install / "node_modules/openclaw", tmp_path / "node_modules/openclaw"
    for name, text in AGENT.render(replace(make_inputs(), cache=CACHE)).settings.items():
        if "/" not in name:
            (tmp_path / name).write_text(text)

    def check(*words, without="nothing"):
        (core / "dist/extensions/slack").mkdir(parents=True)
        (core / "dist/extensions/slack/package.json").touch()
        (core / "package.json").write_text('{"version": "2099.1.1"}')
        (core / "openclaw.mjs").write_text('console.log("started")')
        parts = [real / "dist/extensions/telegram", real.parent / "undici", *(real / "dist").iterdir()]
        for part in parts:
            if part.name != "extensions" and not part.name.startswith(without):
                (tmp_path / part.relative_to(install)).symlink_to(part)
        command = [node / "bin/node", "--import", tmp_path / "check_patches.mjs", core / "openclaw.mjs", *words]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return check


def test_an_openclaw_that_is_built_like_the_pinned_one_starts(check_openclaw):
    assert check_openclaw("gateway").stdout == "started\n"


def test_an_openclaw_that_the_patches_do_not_fit_does_not_start(check_openclaw):
    done = check_openclaw("gateway", without=("undici", "gateway-work-admission"))
    assert done.returncode == 78 and "started" not in done.stdout
    assert '"Slack through the proxy" does not apply' in done.stdout
    assert '"turns end before a stop" does not apply' in done.stdout


def test_the_validator_names_the_patch(check_openclaw):
    start = AGENT.validate_command.index(runtime.ENTRY)
    assert Path(AGENT.validate_command[start - 1]).name == "check_patches.mjs"
    done = check_openclaw(*AGENT.validate_command[start + 1 :], without="telegram")
    assert [issue["path"] for issue in json.loads(done.stdout)["issues"]] == [
        'Portside\'s patch "channel plugins" does not apply'
    ]
