"""Kills, reboots, an unreachable engine, and resources that are not a sandbox's own."""

import subprocess

from tests.support.contract.engine_world import replies, tell_new_word
from tests.support.harness.findings import diagnose, faults, save
from tests.support.harness.state import entry, killed_after
from tests.support.harness.talk import recalls
from tests.support.standins.service import wait_for

ORPHAN = "portside-0123456789ab"


def new_faults(user, platform, *arguments, code=0):
    """What doctor finds wrong, by id, besides what it always does here."""
    findings = diagnose(user, *arguments, code=code)
    return {each["id"]: each for each in findings if each["id"] in set(faults(findings)) - {*platform.standing_faults}}


def test_a_killed_agent_comes_back(user, bot):
    word = tell_new_word(bot)
    user.run("exec", "ada", "--", "sh", "-c", "kill -9 $(cat /tmp/pid)", code=None)
    assert recalls(bot, word)
    # A cluster reports the new container a moment after it has begun to answer.
    wait_for(lambda: user.json("status", "ada")["healthy"], 60, "a healthy status")


def test_restart_gives_a_new_agent_that_remembers(user, bot):
    word = tell_new_word(bot)
    user.inside("ada", "touch /tmp/before")
    user.run("restart", "ada")
    user.inside("ada", "test ! -e /tmp/before")
    user.run("status", "ada", "--check")
    assert recalls(bot, word)


def test_a_killed_proxy_comes_back_with_the_rules_of_today(world, user, platform, instance, bot):
    world.canaries.append(token := bot.reissue())
    user.run("channels", "rotate", "ada", "telegram", TELEGRAM_BOT_TOKEN=token)
    world.kill_supervisor()

    platform.kill_proxy(instance)

    if platform.keeps_running:
        assert replies(bot)
    else:
        assert "sandbox.supervisor-gone" in new_faults(user, platform, code=1)
    user.run("doctor", "--fix")
    assert replies(bot)
    assert (len(platform.agents(instance)), len(user.supervisors())) == (1, 1)


def test_doctor_names_a_part_that_was_taken_away(world, user, platform, instance, bot):
    sandbox = entry(user)
    world.kill_supervisor()
    if platform.keeps_running:
        platform.delete_part(instance, "proxy")
        assert "proxy.down" in new_faults(user, platform, "--offline", code=1)
        platform.delete_part(instance, "agent")
        assert list(new_faults(user, platform, "--offline", code=1)) == ["sandbox.supervisor-gone"]

    save(user, sandbox.with_record(agent_version="0.1-never-built"))
    missing = "agent.image-missing" if platform.keeps_running else "agent.not-installed"
    assert list(new_faults(user, platform, "--offline", code=1)) == [missing]

    save(user, entry(user).with_record(agent_version=sandbox.record.agent_version))
    user.run("doctor", "--fix")
    assert replies(bot)


def test_without_its_supervisor_the_bot_goes_on_where_the_engine_runs_it(world, user, platform, instance, bot):
    before = platform.agents(instance)

    world.kill_supervisor()

    if platform.keeps_running:
        assert replies(bot)
        status = user.json("status", "ada")
        assert (status["state"], status["channels"][0]["connected"]) == ("running", True)
        assert list(new_faults(user, platform)) == ["sandbox.unsupervised"]
    else:
        wait_for(lambda: not bot.polling)
        assert "supervisor is gone" in user.json("status", "ada")["detail"]
    user.run("channels", "stop", "ada", "telegram")
    assert not bot.polling
    if platform.keeps_running:
        assert "403" in world.fetch("https://api.telegram.org/")
    user.run("channels", "start", "ada", "telegram")
    user.run("start", "ada")
    assert replies(bot)
    assert (platform.agents(instance) == before) == platform.keeps_running


def test_after_a_reboot_what_ran_is_back_and_what_was_stopped_stays_so(world, user, platform, instance, bot):
    word = tell_new_word(bot)
    world.onboard("bob", bot=(other := world.new_bot()))
    user.run("stop", "bob")
    assert "not running" in user.run("exec", "bob", "--", "true", code=1).err
    assert other.token not in platform.kept(world.instance("bob"))
    calls, before = len(other.calls), user.inside("ada", "cut -d' ' -f22 /proc/$(cat /tmp/pid)/stat")
    world.kill_supervisor()

    platform.reboot()

    assert recalls(bot, word)
    assert user.inside("ada", "cut -d' ' -f22 /proc/$(cat /tmp/pid)/stat") != before
    wait_for(lambda: user.states() == {"ada": "running", "bob": "stopped"}, 60, user.states)
    assert (platform.agents(world.instance("bob")), len(other.calls)) == ([], calls)
    user.run("start", "ada")
    assert len(platform.agents(instance)) == 1


def test_an_unreachable_engine_is_never_taken_for_a_stopped_sandbox(world, user, platform, instance, bot):
    before = platform.agents(instance)
    if platform.keeps_running:
        world.kill_supervisor()

    with platform.unreachable():
        state = user.json("status", "ada")["state"]
        findings = diagnose(user, "--offline", code=1)
        if platform.keeps_running:
            user.run("destroy", "ada", "--yes", code=1)
            user.run("stop", "ada", code=1)
            assert user.states()["ada"] == "unknown"

    # Bubblewrap is a program and not a service, so its sandboxes' supervisors still know.
    expected = ("unknown", "engine.unreachable") if platform.keeps_running else ("running", "engine.unusable")
    assert (state, *(each for each in faults(findings) if each not in platform.standing_faults)) == expected
    user.run("start", "ada")
    assert replies(bot)
    assert len(platform.agents(instance)) == len(before) == 1


def test_a_stop_that_is_killed_after_its_commit_takes_effect(user, platform, instance, bot):
    assert killed_after(user, 1, "stop", "ada") is None
    wait_for(lambda: not (user.supervisors() or platform.agents(instance)), 120)
    assert user.states()["ada"] == "stopped"
    user.run("start", "ada")
    assert replies(bot)


def test_a_killed_onboarding_adopts_its_instance(world, user, platform):
    other = world.new_bot()
    assert killed_after(user, "start", *world.onboarding("bob"), **world.answers(other)) is None
    instance = world.instance("bob")
    first = wait_for(lambda: platform.agents(instance), 60)
    world.kill_supervisor("bob")

    user.run("onboard", "bob", "--resume")

    assert replies(other)
    assert len(platform.agents(instance)) == 1
    assert (platform.agents(instance) == first) == platform.keeps_running
    assert other.conflicts == 0


def test_an_orphan_is_reported_and_no_home_is_deleted_unasked(user, platform, instance):
    name = platform.plant_storage(instance, ORPHAN)

    (finding,) = new_faults(user, platform).values()

    assert (finding["id"], name in finding["message"]) == (platform.orphan_finding, True)
    user.run("doctor", "--fix", "--yes")
    if platform.keeps_running:
        assert platform.resources(ORPHAN)
        subprocess.run(finding["remedy"].partition(": ")[2], shell=True, env=user.environment, check=True)
        wait_for(lambda: not platform.resources(ORPHAN))
    else:
        assert list(user.state.glob("backups/*/instances/*/home/diary"))
    assert new_faults(user, platform) == {}


def test_a_second_agent_is_reported_or_cannot_be_made(user, platform, instance, bot):
    if not platform.keeps_running:
        assert "already running" in user.run("serve", "ada", code=1).err
        return
    name = platform.plant_agent(instance)

    finding = new_faults(user, platform, "--offline", code=1)["engine.duplicate"]

    assert name in finding["message"]
    subprocess.run(finding["remedy"].partition(": ")[2], shell=True, env=user.environment, check=True)
    user.run("start", "ada")
    assert replies(bot)
    assert new_faults(user, platform) == {}


def test_what_another_portside_made_is_neither_reported_nor_touched(user, platform, instance):
    """It even has the label of this sandbox, as after a copy of the state folder."""
    name = platform.plant_storage(instance, instance, foreign=True)

    assert new_faults(user, platform, "--fix", "--yes") == {}
    user.run("destroy", "ada", "--yes")

    assert platform.planted() == [name]
