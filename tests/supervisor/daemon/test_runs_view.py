"""The view from which an agent answers `/runs`."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from portside.domain.runs import RunSummary
from portside.spec import RUNS_VIEW, VIEW_DIR
from portside.store import Store
from portside.supervisor.daemon import runs_view
from tests.support.harness.user import CACHE
from tests.support.standins.service import wait_for

HOLD_A_RUN = """
import pathlib, sys
from portside.domain.runs import RunSummary
from portside.store import Store
store = Store(pathlib.Path(sys.argv[1]))
print(store.runs.begin([store.get("ada")], "rebuild", RunSummary("Rebuilding.")).run_id, flush=True)
sys.stdin.read()
"""


def test_the_agent_sees_its_own_runs_as_they_are_and_cannot_change_them(world, user):
    world.onboard(TZ="Asia/Tokyo")
    world.save_only("bob", bot=world.new_bot())
    store, pid = Store(user.state), user.inside("ada", "cat /tmp/pid")

    def seen():
        return json.loads(user.inside("ada", f"cat {RUNS_VIEW}"))["replies"][0]

    bobs = store.runs.record(store.get("bob"), "doctor", "failed", RunSummary("Bob's trouble."))
    adas = store.runs.record(store.get("ada"), "doctor", "failed", RunSummary(f"{user.state}/x is gone."))
    wait_for(lambda: "failed" in seen()["runs"].get(adas, ""))
    replies, started = seen(), datetime.fromtimestamp(store.runs.get(adas).started, ZoneInfo("Asia/Tokyo"))
    assert f"{started:%H:%M} JST: (see the rest in a shell)" in replies["list"]
    assert set(replies["runs"]) == {run.id for run in store.runs.list_for(store.get("ada").id)}
    assert bobs not in json.dumps(replies)

    changes = (
        f"touch {VIEW_DIR}/new; rm {RUNS_VIEW}; chmod 666 {RUNS_VIEW}; (: > {RUNS_VIEW}); mv {VIEW_DIR} {VIEW_DIR}2"
    )
    assert user.inside("ada", f"({changes}) 2>&1; true").count("Read-only") == 5

    command = [sys.executable, "-c", HOLD_A_RUN, user.state]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        run_id = holder.stdout.readline().strip()
        wait_for(lambda: f"{run_id} rebuild running" in seen()["status"])
        holder.kill()
    wait_for(lambda: f"{run_id} rebuild interrupted" in seen()["list"])
    assert user.inside("ada", "cat /tmp/pid") == pid


class Watched:
    """A view whose engine keeps what is published, with a clock that the test moves."""

    def __init__(self, state):
        self.store = Store(state)
        self.sandbox = self.store.get("ada")
        self.published, self.now, self.full = [], 0, False
        self._view = runs_view.RunsPublisher(SimpleNamespace(store=self.store, cache=CACHE, engine=lambda _: self))

    def publish_view(self, instance, name, text):
        if self.full:
            raise OSError(28, "No space left on device")
        self.published.append(json.loads(text)["replies"][0])

    def refresh(self, after=0):
        self.now += after
        self._view.refresh(self.sandbox)
        return self.published and self.published[-1]

    def record(self):
        return self.store.runs.record(self.sandbox, "doctor", "succeeded", RunSummary("All is well."))


@pytest.fixture
def watched(world, user, monkeypatch):
    world.save_only()
    watched = Watched(user.state)
    monkeypatch.setattr(runs_view, "time", SimpleNamespace(monotonic=lambda: watched.now))
    return watched


def test_the_view_is_read_and_published_only_after_a_change(watched, monkeypatch):
    lease = watched.store.runs.begin([watched.sandbox], "doctor", RunSummary("Looking."))
    watched.refresh()
    watched.store.runs.append(lease.run_id, [("step", "One more step.")])
    for _ in range(3):
        watched.refresh(after=10)
    reads, read = [], watched.store.runs.list_for
    monkeypatch.setattr(watched.store.runs, "list_for", lambda key: reads.append(key) or read(key))
    watched.refresh(after=10)
    assert (reads, len(watched.published)) == ([], 1)
    watched.store.runs.release(lease)
    assert "doctor interrupted" in watched.refresh()["list"]


def test_the_publisher_survives_a_full_disk_and_a_damaged_store(watched, user):
    oldest, *_, newest = [watched.record() for _ in range(100)]
    watched.full = True
    assert not watched.refresh()
    watched.full = False
    assert "All is well." in watched.refresh(after=10)["runs"][oldest]

    watched.store.notices.subscribe(watched.sandbox.id, ["telegram"], 1.0)
    assert "Notices go to Telegram." in watched.refresh()["status"]
    with closing(sqlite3.connect(user.state / "portside.db")) as database, database:
        database.execute("UPDATE runs SET summary = '{' WHERE id = ?", [newest])
        database.execute("UPDATE notice_choices SET channels = '{'")
    replies = watched.refresh()
    assert "is damaged" in replies["runs"][newest]
    assert "All is well." in replies["runs"][oldest]
    assert "notices cannot be read" in replies["status"]

    (user.state / "portside.db").write_bytes(b"not a database" * 1000)
    assert watched.refresh()["list"].startswith("The runs of ada cannot be read")
