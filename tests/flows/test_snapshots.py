import time

import pytest

from portside.flows import snapshots
from portside.plan.sandbox import Snapshot
from portside.store import Store
from portside.supervisor.site import Site
from tests.harness.state import entry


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
