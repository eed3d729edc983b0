"""`backup` and `restore`, with the tiny agent in the real sandbox."""

import base64
import json
import re
import shutil
import stat
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from portside import agents
from portside.commands import run
from portside.engines.guest.state import encode_excludes
from portside.flows.backup import capture
from portside.services import Services
from portside.store import Store
from tests.channels.test_whatsapp import BOTH, KEYS, MINE, phone, row, showing
from tests.flows.backup.homes import home_of, tree
from tests.support.harness.archives import unpacked
from tests.support.harness.state import entry, stored_secrets
from tests.support.harness.terminal import Terminal
from tests.support.harness.user import User
from tests.support.harness.world import OWNER
from tests.support.standins.whatsapp import WhatsApp

PHRASE = "correct horse battery"
TOOL_KEY = "tool-key-0123456789abcdef"


@pytest.fixture
def elsewhere(world, tmp_path):
    """The same person, on another machine."""
    other = User(tmp_path / "elsewhere", world.user.secrets)
    yield other
    other.close()


def test_a_running_bot_moves_to_an_empty_home(world, user, elsewhere):
    world.canaries.append(TOOL_KEY)
    world.onboard(TZ="Asia/Tokyo")
    user.run("secrets", "add", "ada", "MY_KEY", "--host", "api.example", "--header", "X-Key", MY_KEY=TOOL_KEY)
    world.bot.ask(OWNER, "plum", expect="tiny ")
    user.inside("ada", r"""cd; mkdir -p a/b a.b '!c'; echo x > '!c/*'; echo y > "$(printf 'a/\377 \n')"; chmod 500 a/b
        ln -s /usr/bin/python3 python; echo z > run; chmod 755 run; ln run twin; mkfifo pipe""")  # fmt: skip
    held = json.loads(user.inside("ada", "cat /etc/portside/tiny.json"))
    file = user.folder / "ada.backup"

    written = user.json("backup", "ada", "ada.backup")

    assert written == {"sandbox": "ada", "file": str(file), "bytes": file.stat().st_size, "withSecrets": False}
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert len(stored_secrets(user)) == 5
    assert not [secret for secret in stored_secrets(user) if secret.splitlines()[-2:][0].encode() in unpacked(file)]
    files = tree(home_of(user))
    assert world.bot.ask(OWNER, "quince", expect="tiny ") == "tiny 1.0: quince"
    user.run("stop", "ada")

    assert elsewhere.json("restore", file)["sandbox"]["state"] == "unbuilt"

    assert tree(home_of(elsewhere)) == {name: kept for name, kept in files.items() if name != "pipe"}
    assert stored_secrets(elsewhere) == set()
    missing = elsewhere.run("start", "ada", code=2).err
    assert "TELEGRAM_BOT_TOKEN" in missing
    assert "PORTSIDE_MODEL_KEY" in missing
    said = elsewhere.run("start", "ada", MY_KEY=TOOL_KEY, **world.answers()).err
    assert said.count("the same") == 3
    assert world.bot.ask(OWNER, "recall: plum", expect="recalled") == "recalled plum: yes"
    assert world.bot.ask(OWNER, "model: hello", expect="echo") == "echo: hello"
    assert json.loads(elsewhere.inside("ada", "cat /etc/portside/tiny.json")) == held
    assert elsewhere.inside("ada", "echo $TZ") == "Asia/Tokyo\n"
    assert (world.bot.conflicts, elsewhere.leaks()) == (0, [])


def test_a_restore_beside_the_original_leaves_the_bot_with_the_original(world, user):
    world.save_only()
    user.run("backup", "ada", "ada.backup")
    before = entry(user)
    assert "--name" in user.run("restore", "ada.backup", code=2).err

    said = user.run("restore", "ada.backup", "--name", "Bob", **world.answers()).err

    assert "channels stop ada telegram" in said
    assert "asks for" not in said
    assert (entry(user), entry(user, "bob").plan.active) == (before, [])
    assert "already active" in user.run("channels", "start", "bob", "telegram", "--no-verify", code=1).err
    user.run("destroy", "bob", "--yes")
    assert world.bot.token in stored_secrets(user)


def test_destroy_offers_a_backup_that_brings_back_the_tokens(world, user):
    world.canaries.append(PHRASE)
    world.save_only()
    user.run("channels", "stop", "ada", "telegram")
    with Terminal(user, "destroy", "ada") as terminal:
        terminal.answer("Back ada up first?")
        terminal.answer("File")
        terminal.answer("Include its tokens")
        for question, keys in [("Passphrase", PHRASE), ("again", "a slip"), ("Passphrase", PHRASE), ("again", PHRASE)]:
            terminal.answer(question, keys)
        terminal.answer("Destroy ada?", "y")
        assert "ada is destroyed" in terminal.finish()
    (file,) = user.folder.glob("ada-*.backup")
    _, key, payload, _ = file.read_bytes().split(b"\n", 3)
    assert payload == b"age-encryption.org/v1"
    assert re.search(rb"\n-> scrypt \S+ \d+\n", base64.b64decode(key.removeprefix(b"age ")))

    with Terminal(user, "restore", file) as terminal:
        terminal.answer("Passphrase", "a slip")
        terminal.answer("Passphrase", PHRASE)
        assert "ada is restored" in terminal.finish()

    assert stored_secrets(user) == {world.bot.token, world.model.key}
    assert entry(user).plan.channel("telegram").disabled


def test_the_agent_is_never_stopped_even_when_it_could_not_start_again(world, user):
    world.onboard()
    user.inside("ada", "touch ~/.tiny/jammed")
    before = entry(user)

    user.run("backup", "ada", "ada.backup", PORTSIDE_CACHE=str(user.folder / "deleted"))

    assert world.bot.ask(OWNER, "hi", expect="tiny ") == "tiny 1.0: hi"
    assert entry(user) == before
    assert "flushed" not in user.run("logs", "ada").out


def test_pairing_keys_are_secrets(world, user, elsewhere):
    world.internet.mount(WhatsApp())
    onboarding, _ = showing(user, *world.onboarding("ada", *BOTH), **world.answers())
    phone(user, f"scan {MINE}")
    user.finish(onboarding)
    keys = user.inside("ada", KEYS)
    user.inside(
        "ada", "cd ~/.tiny; echo a-waiting-scan > whatsapp/scanned; mv whatsapp ../moved; ln -s ../moved whatsapp"
    )

    assert "WhatsApp will need a new scan" in user.run("backup", "ada", "plain.backup").text
    user.inside("ada", "rm ~/moved/scanned")
    user.run("backup", "ada", "whole.backup", "--with-secrets", PORTSIDE_BACKUP_PASSPHRASE=PHRASE)
    user.run("destroy", "ada", "--yes")

    assert not [each for each in (keys, "a-waiting-scan") if each.encode() in unpacked(user.folder / "plain.backup")]
    said = elsewhere.run("restore", user.folder / "plain.backup").text
    assert "WhatsApp needs a new scan" in said and MINE in said and "portside start ada" in said
    assert "WhatsApp is not paired" in elsewhere.run("start", "ada", code=1, **world.answers()).err
    assert world.bot.ask(OWNER, "hi", expect="tiny ") == "tiny 1.0: hi"
    assert "WhatsApp is not paired" in elsewhere.run("status", "ada").out
    starting, _ = showing(elsewhere, "start", "ada", **world.answers())
    phone(elsewhere, f"scan {MINE}")
    elsewhere.finish(starting)
    assert row(elsewhere)["connected"]
    elsewhere.run("destroy", "ada", "--yes")

    assert "scan" not in user.run("restore", "whole.backup", PORTSIDE_BACKUP_PASSPHRASE=PHRASE).err
    user.run("start", "ada", **world.answers())
    assert (user.inside("ada", KEYS), row(user)["connected"]) == (keys, True)


def test_what_cannot_be_written_is_refused_and_nothing_is_overwritten(world, user, home, monkeypatch, capsys):
    def refused(*arguments, code=2):
        assert run(["backup", "ada", *arguments]) == code
        assert {path.name for path in user.folder.glob("*backup*")} == {"old.backup"}
        assert Path("old.backup").read_text() == "mine"
        return capsys.readouterr().err

    Path("old.backup").write_text("mine")
    assert "--yes" in refused("old.backup")
    assert "folder" in refused(".")
    assert "no such folder" in refused("absent/new.backup")
    assert "own state" in refused("state/new.backup")
    assert "PORTSIDE_BACKUP_PASSPHRASE" in refused("new.backup", "--with-secrets")
    overrides = Store(user.state).folder(entry(user).id) / "overrides.json"
    overrides.parent.mkdir(parents=True, exist_ok=True)
    overrides.write_text(json.dumps({"key": world.model.key}))
    assert "config edit" in refused("new.backup")
    overrides.unlink()
    monkeypatch.setenv("PORTSIDE_BACKUP_PASSPHRASE", PHRASE)
    (home / "notes").write_text("mine")
    for full in (user.state, user.folder):
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda path, full=full: SimpleNamespace(free=(path != full) << 40))
            said = refused("old.backup", "--yes", code=1)
            assert "has no room" in said and f"{full}." in said
    Path(".portside-backup-killed.partial").write_text("half")

    assert run(["backup", "ada", "old.backup", "--yes"]) == 0

    assert [path.name for path in user.folder.glob("*backup*")] == ["old.backup"]
    assert b"manifest.json" in unpacked(Path("old.backup"))


def test_disposable_files_are_left_out(user, home, monkeypatch):
    for name in ("kept", "x/y.txt", ".cache/junk", "x/y/z.pyc"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(name)
    monkeypatch.setattr(agents.get("tiny"), "disposable_paths", (".cache", "**/*.pyc"))
    monkeypatch.setattr(agents.get("tiny"), "clean_exit_files", ("x/.clean", "absent/.clean"))

    assert run(["backup", "ada", "ada.backup"]) == run(["restore", "ada.backup", "--name", "bob"]) == 0

    assert set(tree(home_of(user, "bob"))) == {"kept", "x", "x/.clean", "x/y", "x/y.txt"}


def test_a_change_to_the_sandbox_during_the_copy_repeats_the_copy(user, home, monkeypatch):
    take = capture.HomeCapture.copy_home
    (home / "notes").write_text("before")

    def overtaken(*arguments):
        take(*arguments)
        monkeypatch.setattr(capture.HomeCapture, "copy_home", take)
        user.run("network", "allow", "ada", "docs.example")
        (home / "notes").write_text("after")

    monkeypatch.setattr(capture.HomeCapture, "copy_home", overtaken)

    assert run(["backup", "ada", "ada.backup"]) == run(["restore", "ada.backup", "--name", "bob"]) == 0

    assert (home_of(user, "bob") / "notes").read_text() == "after"
    assert entry(user, "bob").record.allowed_hosts == ("docs.example",)


def test_a_name_that_starts_with_an_exclamation_mark_is_no_exclusion(user, home):
    for name in ("!a", "a", "b"):
        (home / name).touch()
    sandbox = entry(user)
    with Path("out.tar").open("wb") as sink:
        Services(Store(user.state)).engine(sandbox).export_state(
            sandbox.instance, ["!a", "a", "b", *encode_excludes(["b"])], sink
        )
    with tarfile.open("out.tar") as archive:
        assert archive.getnames() == ["!a", "a"]


@pytest.mark.parametrize("name", ["ada", "bob"])
def test_a_killed_restore_is_cleared_by_the_next(world, user, home, elsewhere, name):
    (home / "notes").write_text("mine")
    assert run(["backup", "ada", "ada.backup"]) == 0
    at = elsewhere if name == "ada" else user
    before = len(list(at.state.glob("instances/*")))
    killer = "import os, sys, portside.commands as c, portside.store as s; s.Store.save = lambda *a, **k: os._exit(9); "
    doomed = User(at.folder, at.secrets, [sys.executable, "-c", killer + "c.main()"])
    arguments = ("restore", user.folder / "ada.backup", "--name", name)
    doomed.run(*arguments, code=9, **world.answers())
    assert name not in at.states()

    at.run(*arguments)

    assert (home_of(at, name) / "notes").read_text() == "mine"
    assert len(list(at.state.glob("instances/*"))) == before + 1
    assert not (at.state / "secrets" / entry(at, name).id).exists()
    assert len(list(at.state.glob("secrets/*"))) == before
