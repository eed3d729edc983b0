"""When `apply` runs a secret's command, and what it says when it cannot finish. No sandbox is started."""

import json
import shutil

import pytest
from click.testing import CliRunner

from portside.commands.apply import apply
from portside.errors import Failure, SettingsRefused, UsageError
from portside.flows.fleet import apply as flow
from portside.services import Services
from tests.support import fleet
from tests.support.harness.terminal import Terminal
from tests.support.harness.user import User

OLD = fleet.make_secret("TELEGRAM")
NEW, KEY = f"{OLD[:-4]}beef", fleet.make_secret("OPENAI")
ENTRY = {"models": [{**fleet.MODEL, "key": "KEY"}], "channels": {"telegram": {"allowedIds": [42], "botToken": "BOT"}}}
FLAGS = ("--yes", "--no-verify", "--no-start")


def write(user, script="cat token"):
    commands = {"BOT": {"command": ["sh", "-c", f"echo >> ran; {script}"]}, "KEY": {"command": ["cat", "key"]}}
    return fleet.write(user, {"ada": ENTRY}, secrets=commands)


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path, lambda: [OLD, NEW, KEY])
    (user.folder / "token").write_text(OLD)
    (user.folder / "key").write_text(KEY)
    return user


def test_a_rotated_token_is_fetched_only_with_refresh_secrets(user):
    user.run("apply", path := write(user), *FLAGS)
    (user.folder / "token").write_text(NEW)
    (user.folder / "ran").unlink()
    plain = user.run("apply", path).out
    assert "--refresh-secrets" in plain and "portside start ada" in plain and "Nothing to change" in plain
    assert "cat token" in user.run("apply", path, "--refresh-secrets", "--dry-run", "--yes").out
    assert "Add --yes" in user.run("apply", path, "--refresh-secrets", code=2).err
    assert not (user.folder / "ran").exists()
    changes = user.json("apply", path, "--refresh-secrets", *FLAGS)["changes"]
    assert [(each["setting"], each["from"]) for each in changes] == [("channels.telegram.botToken", "(stored secret)")]
    assert (user.folder / "ran").read_text() == "\n"
    assert user.json("apply", path, "--refresh-secrets", *FLAGS) == {"changes": []}
    failed = user.run("apply", write(user, "cat token; echo; echo login"), "--refresh-secrets", *FLAGS, code=1)
    assert "several lines" in failed.err and "head -n 1" in failed.err


def test_a_secret_that_is_on_record_but_absent_is_fetched_or_named(user):
    user.run("apply", write(user), *FLAGS)
    shutil.rmtree(next((user.state / "secrets").iterdir()))
    (described := user.folder / "described.yaml").write_text(user.run("describe").out)
    shown = user.run("apply", described).out
    assert "ADA__TELEGRAM_BOT_TOKEN" in shown and "ADA__OPENAI_API_KEY" in shown and "Nothing to change" in shown
    shown = user.run("apply", path := write(user), "--dry-run").out
    assert "cat token" in shown and "another bot" not in shown
    assert len(user.json("apply", path, *FLAGS)["changes"]) == 2
    assert {OLD.encode(), KEY.encode()} <= {each.read_bytes() for each in user.state.glob("secrets/*/*")}


@pytest.mark.long_only
def test_only_a_terminal_gets_a_commands_prompt(user):
    path = write(user, "printf 'Un%s: ' lock >&2; read word && cat $word")
    assert "Unlock" not in user.run("apply", path, *FLAGS, code=1).err
    with Terminal(user, "apply", path, *FLAGS) as terminal:
        terminal.wait(lambda: "Unlock:" in terminal.transcript, "its prompt")
        terminal.type("token\r")
        terminal.finish()
    assert list(user.states()) == ["ada"]


def test_stdin_is_not_taken_for_a_missing_file(user):
    assert "needs a file" in user.run("apply", "-", code=2).err


def run_failing(tmp_path, monkeypatch, error, *flags):
    """Apply three new sandboxes, of which the second raises the error."""
    create = flow._create

    def create_or_raise(context, plan):
        if plan.name == "bob":
            raise error
        create(context, plan)

    monkeypatch.setattr(flow, "_create", create_or_raise)
    (path := tmp_path / "fleet.yaml").write_text("sandboxes: {ada: {}, bob: {}, eve: {}}")
    return CliRunner().invoke(apply, [str(path), *FLAGS, *flags], standalone_mode=False, catch_exceptions=False)


def test_ctrl_c_names_what_is_done_interrupted_and_untried(tmp_path, monkeypatch):
    result = run_failing(tmp_path, monkeypatch, KeyboardInterrupt())
    assert result.return_value == 130 and "Done: ada. Interrupted: bob. Not tried: eve." in result.stdout
    assert "may be stored" in result.stderr and "portside status bob" in result.stderr
    assert list(Services.from_env().store.get_names().values()) == ["ada"]
    report = json.loads(run_failing(tmp_path, monkeypatch, KeyboardInterrupt(), "--json").stdout)
    assert [each["sandbox"] for each in report["failures"]] == ["bob", "eve"]


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (SettingsRefused("Refused.", "Use `portside config edit`."), "Correct `overrides` in its entry"),
        (Failure("Refused.", ""), "Correct its entry"),
        (UsageError("No such model.", "Choose another with --model."), "Choose another in its entry."),
    ],
)
def test_a_remedy_points_at_the_entry(tmp_path, monkeypatch, error, remedy):
    [failure] = json.loads(run_failing(tmp_path, monkeypatch, error, "--json").stdout)["failures"]
    assert failure["remedy"].startswith(remedy)
