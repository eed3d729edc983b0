"""Rebuilds, and moves between engines. Bubblewrap has no other engine at hand, and tests/flows has its rebuilds."""

import itertools

import pytest

from portside.store import Store
from tests.support.contract.engine_world import replies, tell_new_word, version
from tests.support.contract.platforms import Bubblewrap
from tests.support.harness.findings import diagnose, faults
from tests.support.harness.state import entry, killed_after
from tests.support.harness.talk import recalls
from tests.support.harness.user import ENGINE

PAIRING = "~/.tiny/telegram/pairing"


def moving(platform, engine):
    return ["rebuild", "ada", "--yes", "--engine", engine, *(platform.flags if engine == ENGINE else ())]


def assert_only_on(world, engine):
    sandbox = entry(world.user)
    assert (sandbox.engine, sandbox.job) == (engine, None)
    for name, platform in {"bubblewrap": Bubblewrap(world.user), ENGINE: world.platform}.items():
        if name == engine:
            assert len(platform.agents(sandbox.instance)) == 1
        else:
            assert platform.resources(sandbox.instance) == []


@pytest.mark.image
def test_a_rebuild_keeps_the_conversation_and_a_rollback_goes_back(world, user, platform, bot):
    earlier = tell_new_word(bot)
    user.run("rebuild", "ada", "--agent-version", "2.0")
    assert (version(bot), recalls(bot, earlier), replies(bot)) == ("2.0", True, True)
    later = tell_new_word(bot)

    user.run("rollback", "ada", "--yes")

    assert (version(bot), recalls(bot, earlier), recalls(bot, later)) == ("1.0", True, False)
    assert_only_on(world, ENGINE)
    assert faults(diagnose(user)) == [*platform.standing_faults]
    assert bot.conflicts == 0


@pytest.mark.image
def test_a_rebuild_that_fails_is_undone(world, user, bot):
    word = tell_new_word(bot)

    assert "this version does not start" in user.run("rebuild", "ada", "--agent-version", "2-broken", code=1).err

    assert (version(bot), recalls(bot, word)) == ("1.0", True)
    assert_only_on(world, ENGINE)


@pytest.mark.image
def test_a_move_that_answered_and_then_fails_brings_its_conversation_back(world, user, platform, bot):
    assert killed_after(user, "start", *moving(platform, "bubblewrap"), "--agent-version", "2.0") is None
    # The lock keeps the supervisor from finishing the move meanwhile.
    with Store(user.state).change_lock("ada", 60):
        word = tell_new_word(bot)
        user.inside("ada", "touch ~/.tiny/jammed-2.0; kill $(cat /tmp/pid)", code=None)

    user.run("start", "ada")

    assert (version(bot), recalls(bot, word)) == ("1.0", True)
    assert_only_on(world, ENGINE)


@pytest.mark.image
def test_a_move_carries_conversation_and_pairing_and_one_that_fails_is_undone(world, user, platform, bot):
    word = tell_new_word(bot)
    user.inside("ada", f"echo keys > {PAIRING}; chmod 600 {PAIRING}")

    for here, there in [(ENGINE, "bubblewrap"), ("bubblewrap", ENGINE)]:
        user.run(*moving(platform, there), "--agent-version", "2-broken", code=1)
        assert_only_on(world, here)
        assert recalls(bot, word)

        assert f"engine: {here} -> {there}" in user.json(*moving(platform, there), "--dry-run")["changes"]
        assert_only_on(world, here)
        user.run(*moving(platform, there))
        assert_only_on(world, there)
        assert (recalls(bot, word), replies(bot)) == (True, True)
        assert user.inside("ada", f"stat -c %a {PAIRING}; cat {PAIRING}") == "600\nkeys\n"

    assert faults(diagnose(user)) == [*platform.standing_faults]
    assert bot.conflicts == 0


def test_a_dry_run_of_a_move_says_so_and_moves_nothing(world, user):
    before = entry(user)
    changes = user.json("rebuild", "ada", "--dry-run", "--engine", "bubblewrap")["changes"]
    assert changes == [f"engine: {ENGINE} -> bubblewrap"] * (ENGINE != "bubblewrap")
    assert entry(user) == before
    assert_only_on(world, ENGINE)


@pytest.mark.image
def test_a_stopped_sandbox_whose_image_was_pruned_starts_again(user, platform, bot):
    word = tell_new_word(bot)
    user.run("stop", "ada")
    if not platform.is_cluster:
        platform.remove_image(entry(user).record.engine_config.image)
        assert "portside start" in user.run("cp", "ada:.tiny", "copied", code=1).err
    user.run("start", "ada")
    assert recalls(bot, word)


def test_an_unknown_engine_is_an_error(user):
    before = entry(user)
    assert "kubernetes" in user.run("rebuild", "ada", "--engine", "jail", code=2).err
    assert entry(user) == before


@pytest.mark.image
@pytest.mark.timeout(1500)
def test_a_move_that_is_killed_after_any_step_is_finished_or_undone(world, user, platform, bot):
    """Each try leaves from wherever the last one ended, so both ways are tried."""
    for effects in itertools.count(1):
        word = tell_new_word(bot)
        there = "bubblewrap" if entry(user).engine == ENGINE else ENGINE
        if result := killed_after(user, effects, *moving(platform, there)):
            assert result.code == 0, result.text
            break
        user.run("start", "ada")

        assert_only_on(world, entry(user).engine)
        assert recalls(bot, word), f"after effect {effects}"
    assert effects > 7
    if there != ENGINE:
        user.run(*moving(platform, ENGINE))
    assert bot.conflicts == 0
