"""A secret is hard to show or to hand to an agent by mistake."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from portside.domain.credentials import MODEL, Owner
from portside.domain.secret import Secret
from portside.launch.placeholders import make_placeholder
from portside.plan.manifest import ChannelInput
from portside.redact import redact
from tests.support.harness.state import draft

ROOT = Path(__file__).parents[2]
CONFIG = """from pathlib import Path
from portside.domain.secret import Placeholder, Secret
from portside.spec import AgentInputs, ChannelInputs, ModelInputs

secret, placeholder = Secret("real"), Placeholder("portside-0")
model = ModelInputs("", "", "", "", placeholder)
channel = ChannelInputs({"allowedIds": "42"}, {"botToken": placeholder})
AgentInputs("", "", Path(), model, {"telegram": channel}, {}, "", "", tool_keys={"KEY": placeholder})
AgentInputs("", "", Path(), model, {}, {}, "", "", tool_keys={"KEY": secret})  # refused
AgentInputs("", "", Path(), model, {"telegram": {"botToken": secret}}, {}, "", "")  # refused
ChannelInputs({"botToken": secret})  # refused
ChannelInputs({}, {"botToken": secret})  # refused
ChannelInputs({}, {"botToken": secret.reveal()})  # refused
ModelInputs("", "", "", "", secret)  # refused
ModelInputs("", "", "", "", secret.reveal())  # refused
"""


def test_a_secret_never_prints_and_is_redacted():
    secret = Secret("never-to-be-shown")
    assert "never" not in f"{secret} {secret!r} {[secret]} {redact('It said never-to-be-shown.')}"
    with pytest.raises(TypeError):
        json.dumps(secret)


def test_mypy_refuses_a_secret_in_an_agents_inputs(tmp_path):
    (file := tmp_path / "agent_config.py").write_text(CONFIG)
    result = subprocess.run([sys.executable, "-m", "mypy", file], cwd=ROOT, capture_output=True, text=True)
    refused = {number for number, line in enumerate(CONFIG.splitlines(), 1) if line.endswith("# refused")}
    assert {int(number) for number in re.findall(r"agent_config.py:(\d+): error", result.stdout)} == refused, (
        result.stdout
    )


def test_only_these_modules_reveal_a_secret():
    source = ROOT / "cli/portside"
    revealing = {path for path in source.rglob("*.py") if re.search(r"\.reveal\b", path.read_text())}
    assert {str(path.relative_to(source)) for path in revealing} == {
        # For the channels' adapters.
        "launch/channel_values.py",
        # The proxy's policy.
        "launch/channel_setup.py",
        "launch/model_setup.py",
        "launch/tool_keys.py",
        "models/probe.py",
        "store/secrets.py",
        "flows/backup/manifest.py",
    }


def test_placeholders_keep_the_values_that_released_agents_hold():
    sandbox = draft("ada")
    token = ChannelInput("botToken", "TELEGRAM_BOT_TOKEN", "secret", "", placeholder="{number}:portside-{seed}")
    assert (
        make_placeholder(sandbox, Owner("channel", "telegram"), token)
        == "1252894056:portside-d3c2e6c589d4a674655c21a729b88368"
    )
    assert make_placeholder(sandbox, MODEL) == "portside-ebd8e838797a18078fa885d01bfcdad5"
    assert make_placeholder(sandbox, Owner("tool", "GITHUB_TOKEN")) == "portside-09f67753d54594183ade1be930984c73"
