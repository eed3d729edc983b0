"""The inputs of a plain Hermes sandbox, and a fixture that runs a script on the installed Hermes with them."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from portside.agents.hermes import AGENT, runtime
from portside.spec import AgentInputs, ChannelInputs, ModelInputs
from tests.support.harness.user import CACHE

TELEGRAM = {"botToken": "1:held", "allowedIds": "42,43", "requireMention": "1", "groupPolicy": "allowlist"}


def make_inputs(overrides=None, *, model="gpt-5-mini", active=True, version="1", **values):
    choice = ModelInputs("openai", "openai-responses", "https://api.openai.com/v1", model, "held")
    channels = {"telegram": ChannelInputs(TELEGRAM | values, credential_version=version)} if active else {}
    return AgentInputs("ada", "1", Path("/cache"), choice, channels, overrides or {}, "Asia/Tokyo", "local")


@pytest.fixture
def run(tmp_path):
    def run(script, overrides=None, model=None, further=(), **variables):
        inputs = replace(make_inputs(overrides), further_models=further)
        launch = AGENT.render(replace(inputs, cache=CACHE, version=runtime.PINNED_VERSION, model=model or inputs.model))
        for name, text in launch.settings.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        core, *extras = launch.mounts.values()
        environment = {
            **launch.environment,
            "PYTHONPATH": ":".join(map(str, [next(core.glob("venv/lib/*/site-packages")), *extras])),
            "HOME": str(tmp_path),
            "HERMES_HOME": str(tmp_path / "home"),
            "HERMES_MANAGED_DIR": str(tmp_path / "hermes"),
            **variables,
        }
        command = [runtime.find_interpreter(CACHE).executable, "-SBc", f"from runpy import run_path\n{script}"]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run
