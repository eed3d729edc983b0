"""A pytest plugin that builds the images of the chosen tests before the first of them starts its clock."""

import subprocess
import tempfile

import pytest

from tests.support import rigs
from tests.support.harness.user import ENGINE, User


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    if session.config.option.collectonly or session.testsfailed or not session.items:
        return
    build("tiny")
    for agent in sorted({item.callspec.params["agent"] for item in session.items if item.get_closest_marker("agent")}):
        build(agent)


def build(agent):
    with tempfile.TemporaryDirectory() as folder:
        user = User(folder)
        command = [*user.program, "agents", "install", agent, "--channel", "telegram", "--engine", ENGINE]
        if subprocess.run(command, env=user.environment | rigs.build_variables(), check=False).returncode:
            pytest.exit(f"The image of {agent} could not be built.", 1)
