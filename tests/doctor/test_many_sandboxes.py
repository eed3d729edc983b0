"""Many sandboxes: the work grows no faster than they do, and the screen does not grow."""

import sqlite3

import pytest

from portside.commands import run
from portside.commands.ui.findings import print_findings
from portside.doctor.findings import Finding
from portside.store import database
from tests.support.harness import nemoclaw


@pytest.mark.parametrize("older", [False, True])
def test_the_database_is_not_opened_for_each_sandbox(user, monkeypatch, capsys, older):
    monkeypatch.setenv("HOME", user.environment["HOME"])
    rows = {f"box-{number}": nemoclaw.telegram_row(f"{number}:token") for number in range(60)}
    assert run(["doctor", "migrate", "--yes", "--from", str(nemoclaw.write(user.folder / "old", rows))]) == 0
    if older:
        later = user.folder / "9999_later.py"
        later.write_text("def migrate(db):\n    db.execute('CREATE TABLE later (x)')\n")
        files = database._list_migrations()
        monkeypatch.setattr(database, "_list_migrations", lambda: [*files, later])
    opened, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *words, **more: opened.append(words) or connect(*words, **more))
    capsys.readouterr()

    assert run(["doctor", "--offline"]) == 1

    shown = capsys.readouterr().out
    assert "error: channel.token-missing\n               In box-0, box-1, box-10 and 57 more." in shown
    assert "check.crashed" not in shown
    assert len(opened) < 30


def test_a_fleet_is_listed_by_finding_and_a_rare_fault_is_not_lost(capsys):
    names = [f"box-{number}" for number in range(1000)]
    print_findings(
        [
            *(Finding("engine.orphan", "warning", f"Nobody owns {name}.") for name in names),
            *(Finding("sandbox.stopped", "unchecked", "It is stopped.", f"Start {name}.", (name,)) for name in names),
            Finding("model.key-rejected", "error", "The key is bad.", "Give another.", ("box-777",)),
        ]
    )
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert "--json lists 992 more of engine.orphan." in lines
    assert lines[lines.index("1,000 sandboxes") + 1 :] == [
        "✗ model      error: model.key-rejected",
        "In box-777:",
        "The key is bad.",
        "Give another.",
        "? sandbox    In box-0, box-1, box-2 and 997 more. For box-0:",
        "It is stopped.",
        "Start box-0.",
        "`portside doctor NAME` shows one in full, and --json lists every finding.",
        "1 error, 1,000 warnings, 1,000 unchecked.",
    ]


def test_a_sandbox_in_a_conflict_is_not_called_faultless(capsys):
    well = [Finding("sandbox.ok", "ok", "It runs.", sandboxes=(name,)) for name in ("ada", "bo", "cy")]
    print_findings([Finding("conflict.matching-token", "error", "One bot.", "Stop one.", ("ada", "bo")), *well])
    assert "ada: 1 error, 1 ok\nbo: 1 error, 1 ok\ncy: No fault found, 1 ok\n" in capsys.readouterr().out
