import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from portside.flows import snapshots
from portside.plan.sandbox import Snapshot
from portside.store import Store
from portside.supervisor.site import Site
from tests.harness.namespaces import run_apart
from tests.harness.state import boots, entry
from tests.harness.world import OWNER, World
from tests.standins.service import wait_for


@pytest.fixture
def state(world, user, monkeypatch):
    """The folder that OpenClaw's snapshots hold, and one snapshot of it."""
    monkeypatch.setattr(snapshots, "_CLOCK_MARGIN", 0)
    world.save_only(agent="openclaw")
    sandbox = entry(user)
    folder = user.state / "instances" / sandbox.instance / "home" / ".openclaw" / "state"
    (folder / "old").mkdir(parents=True)
    for name in ("kept", "changed", "deleted", "old/deep"):
        (folder / name).write_text(f"first {name}")
    return folder, snapshots.SnapshotFiles(Site(Store(user.state)), sandbox, Snapshot(1, "1", "now"))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("moves", [False, True])
def test_what_changes_between_the_early_copy_and_the_stop_is_restored(user, state, moves):
    folder, snapshot = state
    snapshot.begin()
    # File times are coarser than the clock.
    time.sleep(0.05)
    (folder / "changed").write_text("second")
    (folder / "deleted").unlink()
    (folder / "made").write_text("new")
    if moves:
        (folder / "old").rename(folder / "moved")
    at_the_stop = contents(folder)
    snapshot.finish()
    (folder / "kept").write_text("spoilt")
    (folder / "later").write_text("later")

    snapshot.restore()

    assert contents(folder) == at_the_stop
    (final,) = user.state.rglob("final.tar")
    assert (b"first kept" in final.read_bytes()) == moves


def test_a_full_disk_loses_nothing(tmp_path):
    run_apart(on_a_small_disk, tmp_path)


def fill(disk, leaving):
    with (disk / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - leaving)


def on_a_small_disk(folder):
    (disk := Path(folder, "state")).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=700m,mode=700", "tmpfs", disk], check=True)
    with World(Path(folder)) as world:
        user = world.user
        world.onboard()
        world.bot.ask(OWNER, "plum")
        fill(disk, leaving=205 << 20)
        user.inside("ada", "truncate -s 1T .tiny/state/sparse")
        assert "no room for a snapshot" in user.run("rebuild", "ada", code=1).err
        assert list(disk.glob("sandboxes/*/snapshots/*")) == []

        (disk / "filler").unlink()
        user.inside("ada", "truncate -s 210M .tiny/state/sparse")
        user.run("rebuild", "ada", "--agent-version", "2.0")
        user.inside("ada", "rm .tiny/state/sparse")
        fill(disk, leaving=205 << 20)
        refusal = user.run("rollback", "ada", code=1).err
        assert "needs 210 MB of free disk" in refusal, refusal
        assert boots(user) == 2

        # The disk fills once the checks have passed, and what the rollback has half written must make way for the undo.
        (disk / "filler").unlink()
        user.inside("ada", "kill -STOP $(cat /tmp/pid)")
        with user.spawn("rollback", "ada") as rollback:
            wait_for(lambda: entry(user).job, 60)
            fill(disk, leaving=20 << 20)
            user.inside("ada", "kill -CONT $(cat /tmp/pid)", code=None)
            assert "No space left" in user.finish(rollback, code=1).err
        assert world.bot.ask(OWNER, "recall: plum") == "recalled plum: yes"
        assert world.bot.ask(OWNER, "hi") == "tiny 2.0: hi"
        assert entry(user).job is None
