"""The store's rows and a backup keep the keys that released versions wrote."""

import hashlib
import io
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from portside import __version__
from portside.channels import get_manifest
from portside.chat.messages import format_notice
from portside.domain.budget import Budget
from portside.domain.limits import ResourceLimits
from portside.domain.model import ModelChoice, ModelFacts
from portside.domain.runs import NoticeDelivery, Run, RunStep, RunSummary
from portside.domain.sandbox import Snapshot
from portside.errors import Failure
from portside.flows.backup import envelope, manifest
from portside.flows.core.context import Context
from portside.flows.deploy.agent_settings import get_overrides_path
from portside.services import Services
from portside.store import Store, StoreInspector
from tests.golden.samples import PLAN, POLICY, RECORD, SANDBOX, SECRETS, assert_golden, find_unfilled, golden

JSON_COLUMNS = {"record", "plan", "job", "steps", "switches", "summary"}
WHOLE, PART = (
    RunSummary("All failed.", "A cause.", "A step.", "Some output."),
    RunSummary("Ada failed.", "Its cause.", "Its step."),
)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "state")
    store.save(replace(SANDBOX, revision=0), [], notices=(["telegram"], 1000.5))
    return store


def read_rows(store, *tables):
    def parse(cursor, row):
        cells = zip((column[0] for column in cursor.description), row, strict=True)
        return {name: json.loads(cell) if name in JSON_COLUMNS else cell for name, cell in cells}

    with closing(sqlite3.connect(store.home / "portside.db")) as db:
        db.row_factory = parse
        return {table: db.execute(f"SELECT * FROM {table}").fetchall() for table in tables}


def write_rows(store, tables):
    with closing(sqlite3.connect(store.home / "portside.db")) as db, db:
        for table, rows in tables.items():
            db.execute(f"DELETE FROM {table}")
            for row in rows:
                cells = [json.dumps(cell) if name in JSON_COLUMNS else cell for name, cell in row.items()]
                db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", cells)


def drop_groups(sandbox):
    def strip(plan):
        return replace(plan, channels=tuple(replace(channel, groups=()) for channel in plan.channels))

    session = replace(sandbox.session, plan=strip(sandbox.session.plan))
    invites = tuple(replace(invite, group=None) for invite in sandbox.record.invites)
    return replace(sandbox, session=session, registry_plan=strip(sandbox.plan)).with_record(invites=invites)


def test_the_samples_fill_every_field():
    assert find_unfilled((SANDBOX, POLICY)) == set()


def test_a_sandbox_is_written_as_the_golden_rows(store):
    assert_golden("sandbox_rows", read_rows(store, "sandboxes", "sessions"))


def test_the_golden_rows_read_as_the_sandbox(store):
    write_rows(store, golden("sandbox_rows"))
    assert store.get("ada") == SANDBOX


def test_the_rows_of_0_3_0_open_whole(store):
    write_rows(store, golden("sandbox_rows_0.3.0"))
    snapshot = Snapshot(3, "1.0.0", "2026-01-02T03:04:05Z")
    expected = replace(SANDBOX, job=replace(SANDBOX.job, snapshot=snapshot, served=False)).with_record(
        model=ModelChoice("openai", "fake-model", "https://model.example/v1", RECORD.model.key_hash, True),
        further_models=(),
        private_hosts=(),
        tool_keys=RECORD.tool_keys[:2],
        mcp_servers=(),
        packages=(),
        browser=False,
        budget=Budget(),
        host_questions=(),
        limits=ResourceLimits(),
        snapshots=(snapshot,),
        shares=tuple(replace(share, forced=False) for share in RECORD.shares),
        began_empty=False,
        package_set="",
    )
    expected = drop_groups(expected)
    assert store.get("ada") == expected
    assert store.save(expected, []) == store.get("ada")


@pytest.mark.parametrize("footing", ["any", "chosen", "settled", None])
@pytest.mark.parametrize("phase", ["unfinished", "unbuilt"])
def test_a_released_phase_and_footing_keep_their_meaning(store, phase, footing):
    rows = golden("sandbox_rows_0.3.0")
    row = rows["sandboxes"][0]
    for record in (row["record"], row["job"]["previous_record"]):
        record.update(phase=phase, footing=footing)
        if footing is None:
            del record["footing"], record["placement"], record["tool_keys"]
    write_rows(store, rows)
    ada = store.get("ada")
    assert (ada.is_onboarding, ada.is_built) == (phase == "unfinished", False)
    assert (ada.has_engine, ada.is_provisioned) == (footing != "any", footing in ("settled", None))
    assert ada.job.previous_record.state is ada.record.state


SPOILT = {
    "an empty record": ("damaged", lambda row: row["record"].clear()),
    "no CA": ("damaged", lambda row: row["record"].pop("authority")),
    "no model key": ("damaged", lambda row: row["record"]["model"].pop("key")),
    "no proxy": ("damaged", lambda row: row["record"]["surroundings"].clear()),
    "no overrides in the job": ("damaged", lambda row: row["job"]["previous_record"].pop("overrides")),
    "a word for a version": ("damaged", lambda row: row["record"].update(version="two")),
    "a higher version": ("newer", lambda row: row.update(record={"version": 2})),
    "a key in the record": ("newer", lambda row: row["record"].update(future=1)),
    "a key in the job": ("newer", lambda row: row["job"].update(future=1)),
    "a key in the job's record": ("newer", lambda row: row["job"]["previous_record"].update(future=1)),
}


@pytest.mark.parametrize("name", ["sandbox_rows", "sandbox_rows_0.3.0"])
@pytest.mark.parametrize(("kind", "spoil"), SPOILT.values(), ids=SPOILT)
def test_a_missing_key_is_damage_and_an_unknown_one_is_newer(store, name, kind, spoil):
    rows = golden(name)
    spoil(rows["sandboxes"][0])
    write_rows(store, rows)
    with pytest.raises(Failure, match="newer Portside" if kind == "newer" else "is damaged"):
        store.get("ada")
    assert StoreInspector(store.home).scan()[1].kind == kind


def test_a_run_is_written_as_the_golden_rows(store, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda _: "0123abcd")
    monkeypatch.setattr("time.time", lambda: 1000.5)
    lease = store.runs.begin([SANDBOX], "rebuild", RunSummary("It runs."), background=True)
    store.runs.append("0123abcd", [("warning", "A warning.")])
    monkeypatch.setattr("time.time", lambda: 2000.5)
    store.runs.end("0123abcd", "failed", WHOLE, {SANDBOX.id: ("interrupted", PART)})
    store.runs.claim_delivery("0123abcd", SANDBOX.id, "telegram")
    store.runs.finish_delivery("0123abcd", SANDBOX.id, "telegram", "skipped", "A detail.")
    store.runs.release(lease)
    assert_golden("run_rows", read_rows(store, "runs", "run_parts", "run_steps", "run_deliveries"))


def test_the_golden_rows_read_as_the_run(store):
    write_rows(store, golden("run_rows"))
    deliveries = (NoticeDelivery("ada", "telegram", "skipped", 2000.5, "A detail."),)
    run = Run("0123abcd", "ada", "rebuild", "failed", True, 1000.5, 2000.5, WHOLE, deliveries)
    assert store.runs.get("0123abcd") == run
    assert store.runs.list_for(SANDBOX.id) == [replace(run, status="interrupted", summary=PART)]
    assert store.runs.read_transcript("0123abcd") == [RunStep(1000.5, "warning", "A warning.")]


def test_a_run_of_0_3_0_is_whole_in_the_shell_and_only_its_outcome_reaches_a_chat(store):
    write_rows(store, golden("run_rows_0.3.0"))
    run = store.runs.get("0123abcd")
    assert (run.summary.outcome, run.summary.cause, run.summary.next_step) == ("All failed.", "A cause.", "A step.")
    assert format_notice(run, get_manifest("telegram")).splitlines()[1:-2] == ["Outcome: All failed."]


def test_a_backup_has_the_golden_manifest(store, monkeypatch):
    monkeypatch.setattr("time.gmtime", lambda: (2026, 1, 2, 3, 4, 5, 4, 2, 0))
    for secret in SECRETS:
        store.secrets.put(SANDBOX.id, secret)
    overrides = get_overrides_path(Services(store), SANDBOX)
    overrides.parent.mkdir(parents=True, exist_ok=True)
    overrides.write_text('{"fake": true}')
    assert_golden("backup_manifest", manifest.build(Context(Services(store), None, {}), SANDBOX, with_secrets=True))


def test_the_golden_manifest_reads_as_the_sandbox():
    document = manifest.parse(json.dumps(golden("backup_manifest") | {"homeFiles": 1, "homeBytes": 2}).encode())
    sandbox = manifest.to_sandbox(document)
    assert (sandbox.id, sandbox.engine, sandbox.plan) == (SANDBOX.id, "kubernetes", PLAN)
    assert sandbox.record.model == replace(RECORD.model, facts=ModelFacts(), set_at=0)
    names = (
        "further_models bots tool_keys network allowed_hosts private_hosts denied_hosts mcp_servers packages browser"
    )
    for name in names.split():
        assert getattr(sandbox.record, name) == getattr(RECORD, name)


def test_the_envelope_is_two_lines_the_payload_and_a_checksum(tmp_path):
    body, written = f"portside-backup 1 {__version__}\nplain\nfake payload".encode(), io.BytesIO()
    envelope.seal(written.write, [b"fake ", b"payload"], "")
    assert written.getvalue() == body + hashlib.sha256(body).digest()

    body, payload = b"portside-backup 1 0.3.0\nplain\nfake payload", io.BytesIO()
    (tmp_path / "backup").write_bytes(body + hashlib.sha256(body).digest())
    with (tmp_path / "backup").open("rb") as file:
        opened = envelope.Envelope.parse(file)
        opened.verify(lambda _: None)
        opened.extract(None, payload.write)
    assert payload.getvalue() == b"fake payload"
