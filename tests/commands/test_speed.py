"""What keeps `status` and `doctor` quick. scripts/bench measures the result."""

import re
import subprocess
import sys

import pytest

from tests.support.harness.world import OWNER, World

PRELOAD = """
import ssl
from portside.net.preload import preload_aiohttp
preload_aiohttp()
from aiohttp.connector import _SSL_CONTEXT_VERIFIED as unused
assert unused.verify_mode == ssl.CERT_REQUIRED and not unused.get_ca_certs()
assert ssl.create_default_context().get_ca_certs()
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with World(tmp_path_factory.mktemp("speed")) as world:
        world.onboard()
        world.bot.ask(OWNER, "hi")
        yield world.user


def list_imports(user, *words):
    return set(re.findall(r"(?m)\| +(\S+)$", user.run(*words, PYTHONPROFILEIMPORTTIME=1).err))


@pytest.mark.sandbox
def test_status_leaves_the_engine_to_the_supervisor(running):
    loaded = list_imports(running, "status", "ada", "--check")
    assert "portside.flows.core.wait" in loaded
    assert not loaded & {"portside.engines.base", "portside.egress.policy", "subprocess", "ssl", "hashlib"}


@pytest.mark.sandbox
def test_each_status_asks_the_agent_again(running):
    running.inside("ada", "kill -STOP $(cat /tmp/pid)")
    try:
        for connected in (False, True):
            running.inside("ada", f"""echo '{{"telegram": {str(connected).lower()}}}' > /tmp/health.json""")
            assert running.json("status", "ada")["channels"][0]["connected"] is connected
    finally:
        running.inside("ada", "kill -CONT $(cat /tmp/pid)")


@pytest.mark.sandbox
def test_doctor_loads_no_code_that_serves_converts_or_changes(running):
    loaded = list_imports(running, "doctor", "ada")
    assert "aiohttp.client" in loaded
    assert not loaded & {"aiohttp.web", "portside.legacy.importers.hermes.candidate", "yaml"}
    assert not loaded & {"portside.egress.policy", "portside.flows.core.transaction"}


def test_only_aiohttps_unused_contexts_go_without_cas():
    subprocess.run([sys.executable, "-c", PRELOAD], check=True)
