"""`rebuild --all` and `backup --all`, on two running sandboxes, a stopped one and an unbuilt one."""

import pytest

from tests.support.harness.state import boots, entry, staged
from tests.support.harness.terminal import Terminal
from tests.support.harness.user import User
from tests.support.harness.world import OWNER, STRANGER, World

NAMES = ["ada", "bob", "cy", "dee"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("batch")) as world:
        world.bots = {name: world.new_bot() for name in NAMES}
        for name in NAMES[:3]:
            world.onboard(name, bot=world.bots[name], TZ="Europe/Oslo")
        world.user.run("stop", "cy")
        world.save_only("dee", bot=world.bots["dee"])
        yield world


def outcomes(document):
    return [each["outcome"] for each in document["sandboxes"]]


def versions(user):
    return [entry(user, name).record.agent_version for name in NAMES]


def test_a_rebuild_stops_at_the_first_that_rolls_back(world, user):
    before, started = versions(user), boots(user, "bob")
    report = user.json("rebuild", "--all", "--agent-version", "2-broken", code=1)
    assert outcomes(report) == ["failed", "left", "skipped", "skipped"]
    assert report["error"]["message"].startswith("Stopped at ada.")
    assert (versions(user), boots(user, "bob")) == (before, started)
    assert world.bots["ada"].ask(OWNER, "still here", expect="still here")


def test_the_shell_gives_no_sandbox_a_plan_a_token_an_allowlist_or_a_time_zone(world, user):
    plans = [entry(user, name).plan for name in NAMES]
    assert "Unset it" in user.run("rebuild", "--all", code=2, **staged(user.json("plan", "ada"))).err

    bob = entry(user, "bob")
    (user.state / "secrets" / bob.id / bob.plan.channels[0].bindings[0].hash).unlink()
    shell = {"TELEGRAM_BOT_TOKEN": world.new_bot().token, "TELEGRAM_ALLOWED_IDS": STRANGER, "TZ": "Asia/Tokyo"}
    report = user.json("rebuild", "--all", "--agent-version", "2", code=1, **shell)
    assert outcomes(report) == ["done", "failed", "skipped", "skipped"]
    assert "TELEGRAM_BOT_TOKEN" in report["error"]["message"]

    # Bob's own token is taken, and the second run goes on where the first stopped.
    shell["TELEGRAM_BOT_TOKEN"] = world.bots["bob"].token
    report = user.json("rebuild", "--all", "--agent-version", "2", "--include-stopped", **shell)
    assert outcomes(report) == ["skipped", "done", "done", "skipped"]
    assert versions(user) == ["2", "2", "2", ""]
    assert [entry(user, name).plan for name in NAMES] == plans
    assert {entry(user, name).record.host_env.timezone for name in NAMES[:3]} == {"Europe/Oslo"}
    assert list(user.states().values()) == ["running", "running", "stopped", "unbuilt"]


def test_a_dry_run_and_wrong_arguments_change_nothing(user):
    before = [entry(user, name) for name in NAMES]
    shown = user.run("rebuild", "--all", "--dry-run", "--agent-version", "3").out
    assert shown.count("-> 3") == shown.count("planned") == 2
    for wrong in ("rebuild", "rebuild --all ada", "backup ada", "backup --all ada out", "backup --all state/out"):
        user.run(*wrong.split(), code=2)
    assert [entry(user, name) for name in NAMES] == before
    assert not (user.folder / "out").exists() and not (user.state / "out").exists()


def test_one_failed_backup_stops_no_other_and_nothing_is_replaced_unasked(user):
    (folder := user.folder / "plain").mkdir()
    (folder / "ada.backup").mkdir()
    (folder / "bob.backup").write_text("an earlier one")
    assert "--yes" in user.run("backup", "--all", folder, code=2).err
    assert (folder / "bob.backup").read_text() == "an earlier one" and len(list(folder.iterdir())) == 2

    report = user.json("backup", "--all", folder, "--yes", code=1)
    assert outcomes(report) == ["failed", "done", "done", "done"]
    assert [each["file"] for each in report["sandboxes"][1:]] == [f"{folder}/{name}.backup" for name in NAMES[1:]]
    assert (folder / "bob.backup").stat().st_size > 100


@pytest.mark.long_only
def test_the_passphrase_is_asked_for_once_and_each_archive_restores(world, user, tmp_path):
    world.canaries.append(phrase := "correct horse 41c7")
    with Terminal(user, "backup", "--all", "new/secret", "--with-secrets") as terminal:
        terminal.answer("Passphrase", phrase)
        terminal.answer("Passphrase again", phrase)
        terminal.finish()
    folder, elsewhere = user.folder / "new/secret", User(tmp_path, user.secrets)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, *[0o600] * 4]
    for name in NAMES:
        elsewhere.run("restore", folder / f"{name}.backup", PORTSIDE_BACKUP_PASSPHRASE=phrase)
        assert entry(elsewhere, name).plan == entry(user, name).plan
