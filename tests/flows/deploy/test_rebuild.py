"""`rebuild` and `rollback`, with the tiny agent in the real sandbox."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest

from portside.domain.snapshot_history import MAX_SNAPSHOTS
from portside.store import Store
from tests.support.harness.state import boots, entry, killed_after, staged
from tests.support.harness.terminal import Terminal
from tests.support.harness.world import OWNER
from tests.support.standins.internet import Page
from tests.support.standins.service import wait_for

STEPS_TO_START = 7


@pytest.fixture
def bot(world):
    world.onboard()
    world.bot.ask(OWNER, "plum", expect="tiny ")
    return world.bot


def test_a_rebuild_with_no_variables_keeps_everything(world, user, bot):
    world.internet.mount(Page("docs.example", "the manual"))
    user.run("network", "allow", "ada", "docs.example")
    user.inside("ada", "echo notes > ~/workspace-file")
    overrides = Path(user.json("status", "ada")["overrides"])
    overrides.write_text('{"tone": "dry"}\r\n')
    plan = user.json("plan", "ada")
    assert user.json("rebuild", "ada", "--dry-run", "--agent-version", "2.0")["changes"] == [
        "Tiny: 1.0 -> 2.0",
        "overrides: changed",
    ]

    user.run("rebuild", "ada", "--agent-version", "2.0")

    assert bot.ask(OWNER, "hi", expect="tiny ") == "tiny 2.0: hi"
    assert bot.ask(OWNER, "recall: plum", expect="recalled") == "recalled plum: yes"
    assert user.json("plan", "ada") == plan
    assert user.inside("ada", "cat ~/workspace-file; curl -s https://docs.example/") == "notes\nthe manual"
    assert '"tone": "dry"' in user.inside("ada", "cat /etc/portside/tiny.json")
    assert overrides.read_bytes() == b'{"tone": "dry"}\r\n'
    held = b"".join(content for path, content in user.files().items() if "snapshots" in path.parts)
    assert b"plum" in held
    assert b"workspace-file" not in held
    assert user.leaks() == []
    assert bot.conflicts == 0


def test_a_failed_check_stops_nothing(world, user, bot):
    before = entry(user)
    overrides = Path(user.json("status", "ada")["overrides"])

    def refused(*flags, code=1):
        error = user.json("rebuild", "ada", *flags, code=code)["error"]
        assert (entry(user), boots(user)) == (before, 1)
        return f"{error['message']} {error['remedy']}"

    assert "not a version" in refused("--agent-version", "../../etc", code=2)
    assert "Installing" in refused("--agent-version", "3-missing")
    overrides.write_text("{")
    assert str(overrides) in refused(code=2)
    overrides.write_text('{"invalid": 1}')
    assert "no such setting" in refused()
    overrides.unlink()
    key, world.model.key = world.model.key, "another"
    assert "model set ada" in refused()
    world.model.key = key
    assert bot.ask(OWNER, "model: still here", expect="echo") == "echo: still here"
    bot.revoke()
    assert "channels rotate ada telegram" in refused()


def test_a_runtime_that_will_not_start_is_rolled_back(user, bot):
    before = entry(user)

    result = user.run("rebuild", "ada", "--agent-version", "2-broken", code=1)

    assert "this version does not start" in result.err
    assert (entry(user).record, entry(user).plan, entry(user).job) == (before.record, before.plan, None)
    assert bot.ask(OWNER, "recall: plum", expect="recalled") == "recalled plum: yes"
    assert not [path for path in user.files() if "snapshots" in path.parts]


def test_a_staged_removal_wipes_a_channels_files_only_if_the_rebuild_succeeds(user, bot):
    user.inside("ada", "echo key > ~/.tiny/telegram/pairing")
    emptied = staged(user.json("plan", "ada") | {"channels": [], "credentialBindings": []})

    user.run("rebuild", "ada", "--agent-version", "2-broken", code=1, **emptied)
    assert user.inside("ada", "cat ~/.tiny/telegram/pairing") == "key\n"

    user.run("rebuild", "ada", **emptied)
    assert user.inside("ada", "ls ~/.tiny") == "state\n"


@pytest.mark.parametrize("version", ["2.0", pytest.param("2-broken", marks=pytest.mark.long_only)])
def test_a_kill_after_any_step_is_finished_or_undone_by_the_next_command(user, bot, version):
    for effects in itertools.count(1):
        if killed_after(user, effects, "rebuild", "ada", "--agent-version", version):
            break
        user.run("start", "ada")

        assert entry(user).job is None
        assert entry(user).record.agent_version in ("1.0", "2.0")
        assert bot.ask(OWNER, "recall: plum", expect="recalled") == "recalled plum: yes", f"after effect {effects}"
        assert len(user.supervisors()) == 1
    assert effects > STEPS_TO_START + (1 if version == "2.0" else 3)
    assert bot.ask(OWNER, "hi", expect="tiny ") == f"tiny {'2.0' if version == '2.0' else '1.0'}: hi"
    assert bot.conflicts == 0


def test_the_supervisor_brings_back_a_bot_that_a_killed_rebuild_left_down(user, bot):
    assert killed_after(user, 2, "rebuild", "ada") is None
    assert entry(user).is_paused

    assert bot.ask(OWNER, "recall: plum", expect="recalled") == "recalled plum: yes"
    wait_for(lambda: entry(user).job is None)


def test_rollback_goes_back_in_state_and_keeps_todays_plan_and_files(world, user, bot):
    assert "no snapshot" in user.run("rollback", "ada", code=2).err
    user.run("rebuild", "ada", "--agent-version", "2.0")
    bot.ask(OWNER, "quince", expect="tiny ")
    user.inside("ada", "echo today > ~/workspace-file")
    user.run("channels", "rotate", "ada", "telegram", TELEGRAM_BOT_TOKEN=bot.reissue())
    user.run("channels", "stop", "ada", "telegram")
    plan = user.json("plan", "ada")

    refusal = user.run("rollback", "ada", code=2).err
    assert "discards the conversations" in refusal and "--yes" in refusal
    assert entry(user).record.agent_version == "2.0"
    user.run("rollback", "ada", "--yes")

    assert user.json("plan", "ada") == plan
    assert not bot.polling
    assert user.inside("ada", "cat ~/workspace-file") == "today\n"
    user.run("channels", "start", "ada", "telegram")
    assert bot.ask(OWNER, "hi", expect="tiny ") == "tiny 1.0: hi"
    assert bot.ask(OWNER, "recall: plum", expect="recalled") == "recalled plum: yes"
    assert bot.ask(OWNER, "recall: quince", expect="recalled") == "recalled quince: no"


def test_rollbacks_walk_back_and_each_can_be_taken_back(user, bot):
    user.run("rebuild", "ada", "--agent-version", "2.0")
    user.run("rebuild", "ada")
    bot.ask(OWNER, "quince", expect="tiny ")

    assert "rollback ada --to 3" in user.run("rollback", "ada", "--yes").text
    assert bot.ask(OWNER, "recall: quince", expect="recalled") == "recalled quince: no"
    assert bot.ask(OWNER, "hi", expect="tiny ") == "tiny 2.0: hi"
    with Terminal(user, "rollback", "ada") as terminal:
        terminal.asks("which snapshot")
        assert "3: 2.0, before the rollback of" in terminal.visible
        terminal.answer("which snapshot")
        terminal.answer("Roll back?", "y")
        terminal.finish()
    assert bot.ask(OWNER, "hi", expect="tiny ") == "tiny 1.0: hi"

    assert "1: 1.0, before the rebuild" in user.run("rollback", "ada", "--to", "9", "--yes", code=2).err
    assert "already rolled back" in user.run("rollback", "ada", "--yes", code=2).err
    assert "snapshot 3  2.0, before the rollback of" in user.run("status", "ada").out
    user.run("rollback", "ada", "--to", "3", "--yes")
    assert bot.ask(OWNER, "recall: quince", expect="recalled") == "recalled quince: yes"
    assert bot.ask(OWNER, "hi", expect="tiny ") == "tiny 2.0: hi"


@pytest.mark.long_only
def test_a_rollback_that_is_killed_after_any_step_can_be_taken_back(user, bot):
    user.run("rebuild", "ada", "--agent-version", "2.0")
    bot.ask(OWNER, "quince", expect="tiny ")
    for effects in itertools.count(1):
        ended = killed_after(user, effects, "rollback", "ada", "--to", "1", "--yes")
        user.run("start", "ada")
        if (record := entry(user).record).agent_version == "1.0":
            user.run("rollback", "ada", "--to", str(record.snapshots[-1].number), "--yes")
        assert bot.ask(OWNER, "recall: quince", expect="recalled") == "recalled quince: yes", f"after effect {effects}"
        if ended:
            break
    assert effects > STEPS_TO_START


def test_a_snapshot_with_one_changed_byte_is_refused_and_the_bot_keeps_running(user, bot):
    user.run("rebuild", "ada", "--agent-version", "2.0")
    for path, content in user.files().items():
        if "snapshots" in path.parts:
            path.write_bytes(content.replace(b"plum", b"glum"))

    assert "damaged" in user.run("rollback", "ada", "--yes", code=1).err
    assert bot.ask(OWNER, "recall: plum", expect="recalled") == "recalled plum: yes"
    assert bot.ask(OWNER, "hi", expect="tiny ") == "tiny 2.0: hi"


def test_snapshots_are_pruned_and_a_stopped_sandbox_stays_stopped(user, bot):
    user.run("stop", "ada")
    for _ in range(MAX_SNAPSHOTS + 2):
        user.run("rebuild", "ada", "--agent-version", "2.0")

    assert user.states() == {"ada": "stopped"}
    assert [each["agentVersion"] for each in user.json("status", "ada")["snapshots"]] == [
        "1.0",
        *["2.0"] * MAX_SNAPSHOTS,
    ]
    assert len({path.parent for path in user.files() if "snapshots" in path.parts}) == MAX_SNAPSHOTS + 1


@pytest.mark.parametrize("fault", ["damaged", "blocked"])
def test_stop_works_when_a_killed_job_cannot_be_undone(user, bot, fault):
    assert killed_after(user, 4, "rebuild", "ada", "--agent-version", "2.0") is None
    store, sandbox = Store(user.state), entry(user)
    store.save(replace(sandbox, job=replace(sandbox.job, stage="replacing")), [])
    (final,) = user.state.rglob("final.tar")
    whole = final.read_bytes()
    final.unlink()
    final.write_bytes(whole[:1536]) if fault == "damaged" else final.mkdir()

    # The supervisor may be the first to recover, and then the log has the warning.
    said = user.run("stop", "ada").err + user.run("logs", "ada").out

    assert ("damaged" if fault == "damaged" else "still open") in said
    assert user.supervisors() == []
    if fault == "blocked":
        assert "delete the snapshot's folder" in user.run("start", "ada", code=1).err
        final.rmdir()
        final.write_bytes(whole)
        user.run("start", "ada", "--unless-stopped")
    assert user.states() == {"ada": "stopped"}
    user.run("start", "ada")
    assert bot.ask(OWNER, "recall: plum", expect="recalled") == "recalled plum: yes"
    assert bot.ask(OWNER, "hi", expect="tiny ") == "tiny 1.0: hi"
