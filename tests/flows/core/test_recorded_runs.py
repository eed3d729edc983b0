"""Runs, in the foreground and the background, through the installed command."""

import os
import signal

from portside.store import Store
from tests.support.harness import nemoclaw
from tests.support.harness.state import killed_after
from tests.support.harness.terminal import Terminal
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for


def listed(user, *name):
    return [(run["kind"], run["status"]) for run in user.json("runs", "list", *name)["runs"]]


def ended(user, run_id):
    wait_for(lambda: Store(user.state).runs.get(run_id).status != "running")
    return user.json("runs", "show", run_id[:7])["run"]


def workers(user):
    return [pid for pid, command in user.processes().items() if "portside.workers background_run" in command]


def test_each_kind_of_work_is_a_run_until_its_sandbox_is_destroyed(world, user):
    assert listed(user) == []
    assert killed_after(user, 3, *world.onboarding(), **world.answers()) is None
    (first,) = user.json("runs", "list")["runs"]
    assert (first["status"], first["summary"]["next"]) == ("interrupted", "Run `portside onboard ada --resume`.")
    user.run("onboard", "--resume")
    assert [(run["id"], run["status"]) for run in user.json("runs", "list")["runs"]] == [(first["id"], "succeeded")]

    user.run("rebuild", "ada", "--agent-version", "2.0")
    user.run("rollback", "ada", "--yes")
    user.run("rebuild", "ada", "--agent-version", "2-broken", code=1)
    user.run("rebuild", "ada", "--dry-run")
    user.run("rebuild", "ada", "--agent-version", "../x", code=2)
    user.run("doctor", "ada")

    assert listed(user, "ada") == [
        ("rebuild", "failed"),
        ("rollback", "succeeded"),
        ("rebuild", "succeeded"),
        ("onboard", "succeeded"),
    ]
    failed = ended(user, user.json("runs", "list")["runs"][0]["id"])
    assert failed["summary"]["outcome"] == "The rebuild of ada failed. It is running, on version 1.0."
    assert "exited" in failed["summary"]["cause"]
    assert "portside logs" in failed["summary"]["next"]
    assert "Restoring the snapshot" in [step["text"] for step in failed["transcript"]]
    assert "rebuild of ada: failed" in user.run("runs", "show", failed["id"]).out
    assert user.leaks() == []

    user.run("destroy", "ada", "--yes")
    assert listed(user) == []
    assert not any(b"Restoring the snapshot" in content for content in user.files().values())


def test_background_work_returns_at_once_and_outlives_the_terminal(world, user):
    world.onboard()
    with Store(user.state).change_lock("ada", 0):
        with Terminal(user, "rebuild", "ada", "--agent-version", "2.0", "--background") as terminal:
            terminal.finish()
        (waiting, _) = user.json("runs", "list")["runs"]
        assert (waiting["status"], waiting["background"]) == ("running", True)
        assert waiting["id"] in terminal.transcript
    assert ended(user, waiting["id"])["summary"]["outcome"] == "ada is rebuilt on version 2.0, and running."
    assert world.bot.ask(OWNER, "hi") == "tiny 2.0: hi"

    for flags in (["nobody"], ["ada", "--dry-run"], ["ada", "--agent-version", "../x"]):
        user.json("rebuild", *flags, "--background", code=2)
    user.json("doctor", "nobody", "--background", code=2)
    assert len(listed(user)) == 2


def test_a_killed_run_is_interrupted_and_a_live_one_outlasts_destroy(world, user):
    world.save_only()
    with Store(user.state).change_lock("ada", 0):
        killed = user.run("rebuild", "ada", "--background").out.strip()
        os.kill(*workers(user), signal.SIGKILL)
        before = user.files()
        assert ended(user, killed)["status"] == "interrupted"
        assert user.files() == before

    world.internet.fault("api.telegram.org", "hang")
    live = user.json("doctor", "ada", "--background")["run"]["id"]
    (worker,) = workers(user)
    os.kill(worker, signal.SIGSTOP)
    user.run("destroy", "ada", "--yes")
    assert [(run["id"], run["status"]) for run in user.json("runs", "list")["runs"]] == [(live, "running")]
    os.kill(worker, signal.SIGCONT)
    assert ended(user, live)["status"] == "failed"


def test_a_run_of_several_sandboxes_shows_each_only_its_own_part(world, user, tmp_path):
    other = world.new_bot()
    rows = {"ada": nemoclaw.telegram_row(world.bot.token), "bob": nemoclaw.telegram_row(other.token)}
    nemoclaw.write(tmp_path / "old", rows)
    user.run("doctor", "migrate", "--from", tmp_path / "old", "--dry-run")
    assert listed(user) == []
    user.run("doctor", "migrate", "--from", tmp_path / "old", "--yes", TELEGRAM_BOT_TOKEN=world.bot.token)
    whole = ended(user, user.run("doctor", "--offline", "--background").out.strip())

    assert (whole["sandbox"], whole["status"]) == (None, "failed")
    assert any("channel.token-missing (bob, telegram)" in step["text"] for step in whole["transcript"])
    assert len(listed(user)) == 2
    seen = user.json("runs", "list", "ada")["runs"]
    assert [(run["kind"], run["sandbox"]) for run in seen] == [("doctor", "ada"), ("migrate", "ada")]
    assert "Checked ada" in seen[0]["summary"]["outcome"]
    assert "bob" not in str(seen)
    assert user.leaks() == []
