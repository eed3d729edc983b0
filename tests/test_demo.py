import sys

import pytest

from tests.support.harness.user import ROOT, User


@pytest.mark.agent
def test_with_no_terminal_the_demo_gets_one_reply_and_leaves_nothing(tmp_path):
    user, scratch = User(tmp_path, program=(sys.executable, "-m", "tests.tools.demo")), tmp_path / "scratch"
    scratch.mkdir()

    result = user.run(PYTHONPATH=ROOT, TMPDIR=scratch)

    assert "Telegram and the model are stand-ins" in result.out
    assert "bot> ran: Hello from the sandbox" in result.out
    assert list(scratch.iterdir()) == []
    assert not user.state.exists()
