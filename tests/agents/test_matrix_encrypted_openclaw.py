"""Real OpenClaw in encrypted rooms of a real Synapse, with matrix-js-sdk as each person's client."""

import json
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from portside.agents.openclaw import plugins, runtime
from tests.support.agents.matrix_scenario import ENCRYPTION_NOTICE
from tests.support.harness import synapse
from tests.support.harness.user import CACHE
from tests.support.harness.world import World
from tests.support.standins.service import random_text, wait_for

pytestmark = [pytest.mark.agent, pytest.mark.long_only]


class App:
    def __init__(self, process):
        self.process = process

    def call(self, action, **options):
        print(json.dumps({"action": action} | options), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def await_reply(self, room, bot, expect):
        def heard():
            return self.call("heard", room=room, speaker=bot.id)

        wait_for(lambda: time.sleep(0.2) or expect in "".join(heard()), 40, lambda: f"{expect!r} in {heard()}")

    def ask(self, room, bot, word):
        self.call("say", room=room, text=f"say: {word}", mention=bot.id)
        self.await_reply(room, bot, f"echo: {word}")


@contextmanager
def open_app(account):
    plugin = plugins.get_mounts(CACHE, runtime.PINNED_VERSION, "matrix")["/opt/plugins/matrix"]
    command = [max(CACHE.glob("node-*/bin/node")), Path(synapse.__file__).with_name("matrix_client.mjs"), plugin]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        app, device = App(process), account.call("GET", "account/whoami")["device_id"]
        app.call("start", baseUrl=account.server.url, accessToken=account.token, userId=account.id, deviceId=device)
        yield app


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with ExitStack() as stack:
        server = stack.enter_context(synapse.Synapse(tmp_path_factory.mktemp("synapse")))
        world = stack.enter_context(World(tmp_path_factory.mktemp("world")))
        bot, owner, stranger = world.people = [server.register(name) for name in ("bot", "owner", "stranger")]
        world.sealed, world.plain = owner.invite(bot, encrypted=True), owner.invite(bot)
        world.group = owner.invite(bot, stranger, encrypted=True)
        world.strangers_room = stranger.invite(bot, encrypted=True)
        stranger.join(world.group)
        bot.join(world.strangers_room)
        world.app, world.strangers_app = (stack.enter_context(open_app(person)) for person in (owner, stranger))
        world.canaries.append(bot.token)
        answers = bot.variables | {"MATRIX_ALLOWED_USERS": owner.id, "PORTSIDE_MODEL_KEY": world.model.key}
        arguments = world.onboarding("ada", "--channel=matrix", agent="openclaw")
        world.user.run(*arguments, **world.internet.environment | answers)
        for room in (world.sealed, world.plain, world.group):
            bot.await_room(room)
        yield world


def assert_owner_alone_is_answered(world, word):
    bot, owner, _ = world.people
    world.app.ask(world.plain, bot, f"plain {word}")
    for room in (world.strangers_room, world.group):
        world.strangers_app.call("say", room=room, text="say: let me in", mention=bot.id)
    world.app.ask(world.sealed, bot, word)
    world.app.ask(world.group, bot, f"all {word}")
    assert not world.model.heard("let me in")
    assert world.strangers_app.call("heard", room=world.strangers_room, speaker=bot.id) == []
    # The homeserver could read nothing that the bot said.
    assert owner.heard(world.sealed, bot) == owner.heard(world.group, bot) == []


def test_the_owner_alone_is_answered(world):
    assert_owner_alone_is_answered(world, "first")


@pytest.mark.parametrize("kind", ["sealed", "plain"])
def test_files_go_both_ways(world, user, kind):
    bot, room, content = world.people[0], getattr(world, kind), random_text(16)
    world.app.call("attach", room=room, name="list.txt", text=content, caption="say: got it")
    world.app.await_reply(room, bot, "echo: got it")
    assert content in user.inside("ada", "find ~/.openclaw/media -type f -exec cat {} +")

    report = "/home/agent/.openclaw/workspace/report.txt"
    user.inside("ada", f"printf 'all is well' > {report}")
    call = json.dumps({"id": "message", "args": {"action": "send", "media": report}})
    world.app.call("say", room=room, text=f"tool: tool_call {call}")
    files = wait_for(lambda: time.sleep(0.2) or world.app.call("files", room=room, speaker=bot.id), 30, "the file")
    assert files == [{"encrypted": kind == "sealed", "text": "all is well"}]


def test_the_keys_outlive_a_rebuild(world, user):
    user.run("rebuild", "ada", "--yes")
    assert_owner_alone_is_answered(world, "rebuilt")


def log_in_again(world):
    bot = world.people[0]
    bot.revoke()
    world.canaries.append(bot.log_in())
    return bot


def test_a_new_token_gets_its_own_keys_and_leaves_anothers_secret_storage(world, user):
    bot = log_in_again(world)
    storage = f"user/{bot.id}/account_data/m.secret_storage"
    bot.call("PUT", f"{storage}.key.theirs", {"algorithm": "m.secret_storage.v1.aes-hmac-sha2"})
    bot.call("PUT", f"{storage}.default_key", {"key": "theirs"})
    user.run("channels", "rotate", "ada", "matrix", **bot.variables)
    assert_owner_alone_is_answered(world, "rotated")
    assert bot.call("GET", f"{storage}.default_key") == {"key": "theirs"}


def test_a_token_that_another_app_has_used_keeps_its_keys_and_works_in_plain_rooms(world, user):
    bot, owner = log_in_again(world), world.people[1]

    def fetch_devices():
        return bot.call("POST", "keys/query", {"device_keys": {bot.id: []}})["device_keys"][bot.id]

    with open_app(bot):
        devices = wait_for(lambda: time.sleep(0.1) or fetch_devices())
    user.run("channels", "rotate", "ada", "matrix", **bot.variables)
    assert owner.ask(world.plain, bot, "say: borrowed", expect="echo: borrowed")
    world.app.call("say", room=world.sealed, text="say: unread")
    assert wait_for(lambda: time.sleep(0.2) or owner.heard(world.sealed, bot), 20) == [ENCRYPTION_NOTICE]
    assert [each["keys"] for each in fetch_devices().values()] == [each["keys"] for each in devices.values()]


def test_no_secret_is_in_the_sandbox(world, user):
    # The output of every command is searched for the secrets.
    assert "MATRIX" in user.inside("ada", "env; find /etc/portside -type f -exec cat {} +").upper()
    assert user.leaks() == []
