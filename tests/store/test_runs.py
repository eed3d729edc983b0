import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from portside.domain.runs import MAX_RUNS, RunSummary
from portside.domain.sandbox import OnboardingSession, Sandbox
from portside.errors import UsageError
from portside.plan.types import Plan
from portside.redact import register_secret
from portside.store import Store

DONE = RunSummary("It went well.")
APPENDER = """
import sys
from pathlib import Path
from portside.store import Store
for number in range(25):
    Store(Path(sys.argv[1])).runs.append(sys.argv[2], [("note", f"{sys.argv[3]} {number} " + sys.argv[3] * 9000)])
"""


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "state")


def made(store, name):
    return store.save(Sandbox(f"id-{name}", name, "tiny", "bubblewrap", OnboardingSession(Plan(name, "tiny"))), [])


def sql(store, statement, *values):
    with closing(sqlite3.connect(store.home / "portside.db")) as connection, connection:
        return connection.execute(statement, values).fetchall()


def test_appends_from_several_processes_are_whole_and_in_order(store):
    run_id = store.runs.begin([made(store, "ada")], "doctor", DONE).run_id
    writers = [subprocess.Popen([sys.executable, "-c", APPENDER, store.home, run_id, mark]) for mark in "abcd"]
    assert [writer.wait() for writer in writers] == [0] * 4
    lines = [step.text for step in store.runs.read_transcript(run_id)]
    assert len(lines) == 100
    for mark in "abcd":
        assert [line for line in lines if line[0] == mark] == [f"{mark} {n} {mark * 9000}" for n in range(25)]


def test_pruning_keeps_the_last_hundred_of_each_sandbox_and_any_live_one(store):
    ada, bob = made(store, "ada"), made(store, "bob")
    others = store.runs.record(bob, "rebuild", "succeeded", DONE)
    live = store.runs.begin([ada], "rebuild", DONE)
    shared, first = (store.runs.begin(group, "doctor", DONE) for group in ([ada, bob], [ada]))
    store.runs.append(first.run_id, [("note", "the first transcript")])
    for lease in (shared, first):
        store.runs.release(lease)
    ids = [store.runs.record(ada, "doctor", "succeeded", DONE) for _ in range(MAX_RUNS)]

    assert [run.id for run in store.runs.list_for(ada.id)] == [*reversed(ids), live.run_id]
    assert [run.id for run in store.runs.list_for(bob.id)] == [shared.run_id, others]
    assert store.runs.get(ids[0]).status == "succeeded"
    assert sql(store, "SELECT * FROM run_steps") == []
    with pytest.raises(UsageError, match="no run"):
        store.runs.get(first.run_id)

    store.delete(ada)
    assert [run.id for run in store.runs.list_for(None)] == [shared.run_id, live.run_id, others]
    store.runs.end(live.run_id, "failed", DONE)
    assert store.runs.get(live.run_id).status == "failed"


def test_runs_of_no_sandbox_are_pruned_too(store):
    for _ in range(MAX_RUNS + 2):
        store.runs.release(store.runs.begin([], "doctor", DONE))
    assert len(store.runs.list_for(None)) == MAX_RUNS


def test_an_id_may_be_shortened_while_it_is_unambiguous(store):
    ada = made(store, "ada")
    ids = [store.runs.record(ada, "doctor", "succeeded", DONE) for _ in range(17)]
    common = next(each[0] for each in ids if sum(other[0] == each[0] for other in ids) > 1)
    assert store.runs.get(f" {ids[3][:7].upper()} ").id == ids[3]
    with pytest.raises(UsageError, match="runs have an id that starts so"):
        store.runs.get(common)
    for typed in ("", "%", "_", "../x", "\udcff", ids[0] + "0"):
        with pytest.raises(UsageError, match="no run"):
            store.runs.get(typed)


@pytest.mark.parametrize(
    "damage",
    [
        "summary = '{'",
        "summary = '[1, 2, 3]'",
        "summary = x'ff00'",
        "status = 'x'",
        "kind = 7",
        "started = 'x'",
        "ended = 1e99",
    ],
)
def test_a_damaged_run_says_so_and_spoils_no_other(store, damage):
    ada = made(store, "ada")
    sound, spoilt = (store.runs.record(ada, "doctor", "succeeded", DONE) for _ in range(2))
    sql(store, f"UPDATE runs SET {damage} WHERE id = ?", spoilt)
    assert [(run.id, run.status) for run in store.runs.list_for(ada.id)] == [(spoilt, "damaged"), (sound, "succeeded")]


def test_no_secret_or_control_character_is_stored(store):
    secret = register_secret("a-secret-of-a-run")
    lease = store.runs.begin([], "doctor", DONE)
    store.runs.append(lease.run_id, [("note", f"\x1b[2J{secret} \udcff")])
    store.runs.end(lease.run_id, "failed", RunSummary(secret, secret, secret))
    assert store.runs.read_transcript(lease.run_id)[0].text == "[2J[secret] ?"
    assert store.runs.get(lease.run_id).summary == RunSummary(*["[secret]"] * 3)


def test_only_one_caller_may_send_a_notice(store):
    ada = made(store, "ada")
    run_id = store.runs.record(ada, "doctor", "succeeded", DONE)
    assert [store.runs.claim_delivery(run_id, ada.id, "telegram") for _ in range(2)] == [True, False]
    assert store.runs.get(run_id).deliveries[0].result == "sending"
    sql(store, "UPDATE run_deliveries SET at = at - 3600")
    assert store.runs.get(run_id).deliveries[0].result == "failed"
