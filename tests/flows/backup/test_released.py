"""Backups that released versions wrote. Each is of the tiny agent, told "plum", with Telegram and a paired WhatsApp."""

from pathlib import Path

import pytest

from tests.channels.test_whatsapp import MINE
from tests.flows.backup.homes import home_of
from tests.support.harness.state import entry


@pytest.mark.parametrize("release", ["0.3.0"])
def test_a_released_backup_restores_whole_with_its_pairing_keys(user, release):
    said = user.run("restore", Path(__file__).with_name("released") / f"{release}.backup").text

    assert "scan" not in said
    sandbox, home = entry(user), home_of(user)
    assert [channel.id for channel in sandbox.plan.active] == ["telegram", "whatsapp"]
    assert sandbox.record.bots["whatsapp"].identity == MINE
    assert (home / ".tiny/whatsapp/keys").read_text().startswith(MINE)
    assert (home / ".tiny/state/history").read_text() == "plum\n"
