"""A home that real Hermes wrote, with no sandbox, is migrated and then answers from inside one."""

import os
import re
import ssl
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import pytest

from portside.agents.hermes import runtime
from portside.agents.hermes.channels import get_mappings
from tests.support.harness.talk import read_replies
from tests.support.harness.user import CACHE
from tests.support.harness.world import OWNER, STRANGER
from tests.support.standins.service import wait_for

pytestmark = pytest.mark.agent

FRIEND = 43
QUIET = get_mappings()["telegram"].render_env(defaultdict(str))
# The install's own CA bundle is a link to a path in the sandbox.
LAUNCH = """
import certifi, os
certifi.where = lambda: os.environ["SSL_CERT_FILE"]
from hermes_cli.main import main
main()
"""


class BareHermes:
    def __init__(self, world):
        self.home = world.user.folder / "home/.hermes"
        self.home.mkdir()
        (self.home / "config.yaml").write_text(
            "model: {provider: custom, default: gpt-5-mini, base_url: 'https://api.openai.com/v1',"
            " api_key: '${LLM_KEY}', context_length: 128000}\n"
            "agent: {system_prompt: Speak like a lighthouse.}\n"
            "security: {tirith_enabled: false}\n"
        )
        (self.home / ".env").write_text(
            f"LLM_KEY={world.model.key}\nTELEGRAM_BOT_TOKEN={world.bot.token}\nTELEGRAM_HOME_CHANNEL={OWNER}\n"
        )
        core, extra, *_ = runtime.get_mounts(CACHE, runtime.PINNED_VERSION, ["telegram"]).values()
        packages = next(core.glob("venv/lib/*/site-packages"))
        bundle = world.user.folder / "bundle.pem"
        bundle.write_text(Path(ssl.get_default_verify_paths().cafile).read_text() + world.internet.ca_file.read_text())
        self._environment = {
            **world.user.environment,
            **world.internet.environment,
            "SSL_CERT_FILE": str(bundle),
            "PYTHONPATH": os.pathsep.join(map(str, (packages, extra))),
            "HERMES_DISABLE_LAZY_INSTALLS": "1",
            # What keeps it from asking public resolvers for Telegram's addresses.
            **{name: value for name, value in QUIET.items() if "FALLBACK_IPS" in name},
        }

    def spawn(self, *arguments):
        command = [runtime.find_interpreter(CACHE).executable, "-SB", "-c", LAUNCH, *arguments]
        return subprocess.Popen(command, env=self._environment, cwd=self.home.parent, stdin=subprocess.DEVNULL)

    @contextmanager
    def gateway(self):
        process = self.spawn("gateway", "run")
        try:
            yield
            process.terminate()
            process.wait(30)
        finally:
            process.kill()


def files_of(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


def test_a_real_home_answers_from_inside_a_sandbox(world, user):
    bot, bare = world.bot, BareHermes(world)
    with bare.gateway():
        wait_for(lambda: bot.polling, 60, "bare Hermes to poll")
        # With no allowlist, everybody is handed a code. The stranger's is never approved.
        offers = [
            bot.ask(person, "hello", expect="pairing approve", timeout=40) for person in (OWNER, FRIEND, STRANGER)
        ]
        for offer in offers[:2]:
            assert bare.spawn("pairing", "approve", "telegram", re.findall(r"\b[A-Z2-9]{8}\b", offer)[0]).wait(30) == 0
        assert bot.ask(OWNER, "say: marzipan", expect="echo: marzipan", timeout=60)
        # People do paste keys into a chat.
        read_replies()
        assert bot.ask(OWNER, f"my key is {world.model.key}\nsay: noted", expect="echo: noted", timeout=40)
    before = files_of(bare.home)

    user.run("doctor", "migrate", "--yes")
    user.run("start", "hermes", **world.internet.environment)

    world.model.requests.clear()
    bot.sent.clear()
    bot.say(STRANGER, "say: let me in")
    assert "yes" in bot.ask(OWNER, "recall: marzipan", expect="recalled marzipan", timeout=60)
    assert bot.ask(FRIEND, "say: me too", expect="echo: me too", timeout=40)
    assert world.model.heard("Speak like a lighthouse.") and not world.model.heard("let me in")
    assert all(str(message.chat_id) != str(STRANGER) for message in bot.sent)
    assert user.leaks() == []
    assert not any(world.model.heard(secret) for secret in world.canaries)
    assert files_of(bare.home) == before
