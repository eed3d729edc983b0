"""Hermes in an encrypted Matrix room, with a real Synapse and a client that really encrypts. The tests run in order."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from portside.agents.hermes import runtime
from tests.support.agents.matrix_scenario import ENCRYPTION_NOTICE
from tests.support.harness import synapse
from tests.support.harness.user import CACHE
from tests.support.harness.world import World
from tests.support.standins.service import random_text, wait_for

pytestmark = [
    pytest.mark.agent,
    pytest.mark.long_only,
    pytest.mark.skipif(sys.version_info >= (3, 13), reason="python-olm has no wheel for this Python"),
]
# mautrix keeps at least this many on the homeserver.
ONE_TIME_KEYS = 50
PASSPHRASE = {"PORTSIDE_BACKUP_PASSPHRASE": "a long way from the harbour"}


@contextmanager
def start_client(account):
    core, extra = (runtime.get_install_dir(CACHE, runtime.PINNED_VERSION, name) for name in ("", "matrix"))
    libraries = f"{extra}:{next(core.glob('venv/lib/*/site-packages'))}"
    command = [sys.executable, "-SBP", Path(synapse.__file__).with_name("mautrix_client.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={"PYTHONPATH": libraries}, text=True, **pipes) as process:

        def exchange(request):
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        exchange({"id": account.id, "url": account.server.url, "token": account.token})
        yield lambda *request: exchange(request)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with synapse.Synapse(tmp_path_factory.mktemp("synapse")) as server, World(tmp_path_factory.mktemp("h")) as world:
        world.bot, world.owner, world.stranger = bot, owner, _ = [*map(server.register, ("bot", "owner", "stranger"))]
        world.canaries.append(bot.token)
        world.plain, world.sealed = owner.invite(bot), owner.invite(bot, encrypted=True)
        world.user.run(*world.onboarding("ada", "--channel=matrix", agent="hermes"), **build_answers(world))
        for room in (world.plain, world.sealed):
            bot.await_room(room)
        with start_client(owner) as world.client:
            yield world


def build_answers(world):
    answers = {"MATRIX_ALLOWED_USERS": world.owner.id, "PORTSIDE_MODEL_KEY": world.model.key}
    return world.internet.environment | world.bot.variables | answers


def await_decrypted(world, room, body):
    def list_decrypted():
        return world.client("list_decrypted", room, world.bot.id)

    return wait_for(lambda: [each for each in list_decrypted() if body in each.get("body", "")], 25, list_decrypted)[0]


def assert_plain_room_answers(world):
    word = random_text(8)
    assert world.owner.ask(world.plain, world.bot, f"say: {word}", expect=f"echo: {word}", timeout=30)


def assert_both_rooms_answer(world):
    assert_plain_room_answers(world)
    word = random_text(8)
    world.client("say", world.sealed, f"say: {word}")
    await_decrypted(world, world.sealed, f"echo: {word}")
    # The homeserver can read nothing that the bot said there.
    assert world.owner.heard(world.sealed, world.bot) == []


def fetch_devices(bot):
    return bot.call("POST", "keys/query", {"device_keys": {bot.id: []}})["device_keys"][bot.id]


def count_one_time_keys(bot):
    time.sleep(0.2)
    return bot.call("POST", "keys/upload")["one_time_key_counts"].get("signed_curve25519", 0)


def claim_one_time_keys(world):
    """Take keys as new devices of the owner would, until the bot must publish more, and wait for those."""
    bot = world.bot
    wanted = {bot.id: {bot.call("GET", "account/whoami")["device_id"]: "signed_curve25519"}}
    for _ in range(count_one_time_keys(bot) - ONE_TIME_KEYS + 1):
        assert world.owner.call("POST", "keys/claim", {"one_time_keys": wanted})["one_time_keys"][bot.id]
    assert_plain_room_answers(world)
    wait_for(lambda: count_one_time_keys(bot) >= ONE_TIME_KEYS, 15, "a new one-time key")


def back_up(world, name, *flags):
    world.user.run("backup", "ada", world.user.folder / name, *flags, **PASSPHRASE)


def restore(world, name):
    world.user.run("destroy", "ada", "--yes")
    world.user.run("restore", world.user.folder / name, **build_answers(world) | PASSPHRASE)
    world.user.run("start", "ada", **build_answers(world))


def test_the_owner_is_answered(world):
    assert_both_rooms_answer(world)
    world.client("say", world.sealed, "/runs")
    await_decrypted(world, world.sealed, "onboard succeeded")


def test_a_stranger_is_ignored(world):
    bot, stranger = world.bot, world.stranger
    private, group = stranger.invite(bot, encrypted=True), world.owner.invite(bot, stranger, encrypted=True)
    bot.join(private)
    stranger.join(group)
    bot.await_room(group)
    with start_client(stranger) as client:
        client("say", private, "say: let me in")
        client("say", group, "say: let me in here", bot.id)
        world.client("say", group, "say: all", bot.id)
        await_decrypted(world, group, "echo: all")
        assert client("list_decrypted", private, bot.id) == stranger.heard(private, bot) == []
    assert not world.model.heard("let me in")


@pytest.mark.parametrize("kind", ["sealed", "plain"])
def test_a_file_goes_each_way(world, kind):
    room, content, encrypted = getattr(world, kind), random_text(16), kind == "sealed"
    world.client("attach", room, f"{kind}.txt", content, encrypted)
    wait_for(lambda: world.model.heard(f"{kind}.txt"), 25, "the file to reach the model")
    assert content in world.user.inside("ada", f"find ~ -type f -name '*{kind}.txt' -exec cat {{}} +")

    report = "/home/agent/.hermes/workspace/report.txt"
    world.user.inside("ada", f"printf 'all is well' > {report}")
    world.client("say", room, f"say: MEDIA:{report}")
    if encrypted:
        sent = await_decrypted(world, room, "report.txt")
    else:
        wait_for(lambda: time.sleep(0.2) or "report.txt" in world.owner.heard(room, world.bot), 25, "the file")
        events = world.owner.call("GET", f"rooms/{room}/messages?dir=b")["chunk"]
        sent = next(event["content"] for event in events if event["content"].get("body") == "report.txt")
    assert (world.client("download", sent), "file" in sent) == ("all is well", encrypted)


def test_the_keys_outlast_a_rebuild_and_a_rollback(world):
    devices = fetch_devices(world.bot)
    for command in ("rebuild", "rollback"):
        world.user.run(command, "ada", "--yes")
        assert_both_rooms_answer(world)
    assert fetch_devices(world.bot) == devices


def test_a_backup_with_older_keys_of_the_same_device_goes_on_encrypting(world):
    back_up(world, "keys.backup", "--with-secrets")
    claim_one_time_keys(world)
    restore(world, "keys.backup")
    claim_one_time_keys(world)
    assert_both_rooms_answer(world)


@pytest.mark.parametrize("revoked", [True, False])
def test_a_new_token_is_a_new_device(world, revoked):
    bot = world.bot
    if revoked:
        bot.revoke()
    world.canaries.append(bot.log_in())
    rotation = world.user.spawn("channels", "rotate", "ada", "matrix", **bot.variables)
    while rotation.poll() is None:
        # Each event ends a long poll, so that the old connection syncs with the new token.
        world.owner.call("PUT", f"rooms/{world.plain}/send/test.noise/{random_text(12)}")
        time.sleep(0.05)
    world.user.finish(rotation)
    wait_for(lambda: count_one_time_keys(bot), 60, "the new device's keys")
    assert_both_rooms_answer(world)


def test_a_message_without_its_key_gets_a_notice(world):
    world.owner.say_encrypted(world.sealed)
    [notice] = wait_for(lambda: time.sleep(0.2) or world.owner.heard(world.sealed, world.bot), 25, "the notice")
    assert "its key did not reach me" in notice


def test_no_secret_is_in_the_sandbox(world):
    # The output of every command is searched for the secrets.
    assert "MATRIX_HOMESERVER" in world.user.inside("ada", "env; find /etc/portside -type f -exec cat {} +")
    assert world.user.leaks() == []


def test_a_backup_without_keys_keeps_plain_rooms_and_every_device(world):
    devices = fetch_devices(world.bot)
    back_up(world, "plain.backup")
    restore(world, "plain.backup")
    assert_plain_room_answers(world)
    world.client("say", world.sealed, "say: anybody there")
    wait_for(lambda: time.sleep(0.2) or ENCRYPTION_NOTICE in world.owner.heard(world.sealed, world.bot), 25, "a notice")
    assert fetch_devices(world.bot) == devices
