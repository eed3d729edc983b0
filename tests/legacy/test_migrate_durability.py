"""An import reaches the store whole, and the backup from before it is kept."""

import json
from pathlib import Path

import pytest

from portside.commands import run
from portside.store import Store
from tests.support.harness.nemoclaw import digest, flat, row, write


@pytest.fixture
def migrate(user, capsys):
    def migrating(folder, rows, *flags, code=0):
        source = write(user.folder / folder, rows)
        capsys.readouterr()
        assert run(["doctor", "migrate", "--yes", "--json", "--from", str(source), *flags]) == code
        return json.loads(capsys.readouterr().out)

    return migrating


def test_flat_fields_reach_the_stored_plan_with_their_settings_and_stops(user, migrate):
    settings = {"TELEGRAM_ALLOWED_IDS": "42,9007199254740993", "SLACK_ALLOWED_USERS": "U1"}
    migrate("old", {"ada": row(**flat(["telegram", "slack"], ["slack"], {"TELEGRAM_BOT_TOKEN": "t"}, **settings))})

    plan = Store(user.state).get("ada").registry_plan
    assert {each.id: each.disabled for each in plan.channels} == {"telegram": False, "slack": True}
    assert {each.variable: each.value for channel in plan.channels for each in channel.settings} == settings
    assert plan.channel("telegram").find_binding("TELEGRAM_BOT_TOKEN").hash == digest("t")


def test_the_backup_from_before_an_import_outlasts_later_ones(migrate):
    migrate("first", {"ada": row()})
    backup = Path(migrate("second", {"bo": row()})["backup"])
    content = backup.read_bytes()

    later = {migrate(f"later-{number}", {f"box-{number}": row()})["backup"] for number in range(12)}
    assert run(["network", "allow", "ada", "docs.example"]) == 0
    assert run(["destroy", "bo", "--yes"]) == 0

    assert len(later) == 12
    assert backup.read_bytes() == content


def test_a_bad_row_is_kept_and_its_advice_is_not_the_command_that_failed(user, migrate):
    rows = {"ada": row(), "junk": 5}
    (failed,) = [item for item in migrate("old", rows, code=1)["items"] if item["outcome"] == "failed"]

    source = user.folder / "old" / "sandboxes.json"
    assert str(source) in failed["note"]
    assert "migrate" not in failed["note"].replace(str(source), "")
    assert json.loads(source.read_text())["sandboxes"]["junk"] == 5
