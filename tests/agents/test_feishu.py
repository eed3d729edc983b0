"""Each real agent answers on Feishu from one scan. The tests share a sandbox, in order."""

import json

import pytest

from tests.support.agents.invite_scenario import assert_invite_and_approval_work
from tests.support.harness.talk import read_replies
from tests.support.harness.world import World
from tests.support.standins.feishu import FRIEND, OWNER, STRANGER, Feishu
from tests.support.standins.service import random_text, wait_for

pytestmark = [pytest.mark.agent, pytest.mark.long_only]

GROUP, OTHER_GROUP = f"oc_{'a' * 32}", f"oc_{'b' * 32}"


@pytest.fixture(scope="module", params=["hermes", "openclaw"])
def world(request, tmp_path_factory):
    with World(tmp_path_factory.mktemp(request.param)) as world:
        world.agent, world.feishu = request.param, world.internet.mount(Feishu())
        world.app = world.feishu.app
        world.canaries.append(world.app.secret)
        flags = ("--channel=feishu", f"--qr-file={world.user.folder / 'code.png'}")
        variables = world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}
        world.user.run(*world.onboarding("ada", *flags, agent=world.agent), **variables)
        yield world


def assert_answered(world, person, group=None, app=None):
    word = random_text(8)
    read_replies()
    (app or world.app).ask(person, f"say: {word}", f"echo: {word}", group, mention=bool(group), timeout=40)


def assert_owner_alone_is_answered(world):
    world.app.say(STRANGER, "say: let me in")
    assert_answered(world, OWNER)
    assert STRANGER not in [sent.chat_id for sent in world.app.sent]
    assert not world.model.heard("let me in")


def test_the_owner_alone_is_answered(world):
    assert_owner_alone_is_answered(world)
    world.app.say(STRANGER, "say: let me in", GROUP, mention=True)
    assert_answered(world, OWNER, GROUP)
    assert not world.model.heard("let me in")


def test_a_file_goes_each_way(world, user):
    content = random_text(16)
    world.app.send_file(OWNER, "list.txt", content.encode())
    wait_for(lambda: content in user.inside("ada", "find ~ -type f -name '*.txt' -exec cat {} +"), 30, "the file")
    assert_answered(world, OWNER)

    # Hermes attaches any file whose path is in a reply, and the model echoes the path of the one that came in.
    world.app.files.clear()
    report = f"/home/agent/.{world.agent}/workspace/report.txt"
    user.inside("ada", f"printf 'all is well' > {report}")
    call = json.dumps({"id": "message", "args": {"action": "send", "media": report}})
    read_replies()
    world.app.say(OWNER, {"hermes": f"say: MEDIA:{report}", "openclaw": f"tool: tool_call {call}"}[world.agent])
    assert [file.data for file in wait_for(lambda: world.app.files, 30, lambda: world.app.sent[-2:])] == [
        b"all is well"
    ]


def test_a_rebuild_needs_no_second_scan_and_a_group_rule_admits_a_member_there_only(world, user):
    user.run("stop", "ada")
    user.run("groups", "allow", "ada", "feishu", GROUP, "--members", FRIEND)
    user.run("rebuild", "ada", "--yes")
    user.run("start", "ada")
    assert_owner_alone_is_answered(world)
    world.app.say(STRANGER, "say: let me in", GROUP, mention=True)
    world.app.say(FRIEND, "say: let me in", OTHER_GROUP, mention=True)
    world.app.say(FRIEND, "say: let me in")
    assert_answered(world, FRIEND, GROUP)
    assert not world.model.heard("let me in")
    assert world.feishu.scans == 1


def test_a_new_secret_is_used_at_once(world, user):
    world.canaries.append(world.app.reissue())
    tickets = len(world.app.tickets)
    user.run("channels", "rotate", "ada", "feishu", FEISHU_APP_SECRET=world.app.secret)
    wait_for(lambda: len(world.app.tickets) > tickets, 20, "a new connection")
    assert_owner_alone_is_answered(world)


def test_the_owner_approves_a_host_and_a_guest_joins_by_invite(world, user):
    app = world.app
    app.unacknowledged.clear()
    assert_invite_and_approval_work(world, user, "feishu", app, OWNER, FRIEND)
    wait_for(lambda: not app.unacknowledged, 10, lambda: app.unacknowledged)


def test_no_call_was_refused_and_no_secret_is_inside(world, user):
    (log,) = user.state.glob("sandboxes/*/sandbox.log")
    assert [line for line in log.read_text(errors="replace").splitlines() if "Refused a call" in line] == []
    inside = user.inside(
        "ada", "cat /proc/[0-9]*/environ $(find /etc/portside -type f) 2>/dev/null | tr -cd '[:print:]'"
    )
    assert world.app.id in inside
    assert not any(secret in inside for secret in world.canaries)
    assert user.leaks() == []
