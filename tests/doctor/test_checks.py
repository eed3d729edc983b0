"""The checks of the host, the store, a sandbox and its model, and how they are run."""

import json
import os
import re
import socket
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from portside import redact
from portside.commands import run
from portside.doctor import pool
from portside.doctor.checks import conflicts
from portside.domain.lifecycle import State
from portside.domain.sandbox import BotIdentity
from portside.errors import Unreachable
from portside.flows.core import host
from portside.net.client import Http
from portside.plan.types import CredentialBinding, hash_text
from portside.store import Store, database
from tests.support.harness.findings import diagnose, faults, only, save
from tests.support.harness.state import entry
from tests.support.harness.user import ROOT
from tests.support.standins.service import wait_for


@pytest.fixture
def here(user, monkeypatch, capsys):
    """Runs doctor in this process, for faults that have to be patched in."""
    monkeypatch.setenv("HOME", user.environment["HOME"])
    monkeypatch.syspath_prepend(user.environment["PYTHONPATH"])

    def doctor(*arguments):
        run(["doctor", "--json", *arguments])
        return json.loads(capsys.readouterr().out)["findings"]

    return doctor


def twin(sandbox, name, token, identity=""):
    binding = CredentialBinding("TELEGRAM_BOT_TOKEN", token and hash_text(token), bool(token))
    plan = replace(sandbox.plan, sandbox_name=name, channels=(replace(sandbox.plan.channels[0], bindings=(binding,)),))
    return (
        replace(sandbox, id=name, name=name, revision=0)
        .with_plan(plan)
        .with_bot("telegram", BotIdentity(name, identity))
    )


def test_every_id_has_its_entry():
    sources = [*(ROOT / "cli/portside/doctor").glob("*.py"), *(ROOT / "cli/portside/doctor/checks").glob("*.py")]
    sources.append(ROOT / "cli/portside/supervisor/client/model_health.py")
    text = "".join(path.read_text() for path in [*sources, *(ROOT / "cli/portside/channels").rglob("*.py")])
    areas = "host|engine|store|legacy|conflict|sandbox|agent|proxy|model|channel|key|check"
    areas += "|limits|browser|mcp|network|packages|skills"
    ids = set(re.findall(rf'"((?:{areas})\.[a-z-]+)"', text))
    ids |= {f"{area}.{kind}" for area in ("model", "channel") for kind in re.findall(r'"\{area\}\.([a-z-]+)"', text)}
    assert set(re.findall(r"`(\w+\.[a-z-]+)`", "".join(_first_cells()))) == ids


def _first_cells():
    return re.findall(r"^\| ([^|]+)\|", (ROOT / "docs/reference/findings.md").read_text(), re.MULTILINE)


def test_with_no_sandbox_it_makes_nothing(user):
    before = set(user.folder.rglob("*"))
    assert [each["id"] for each in diagnose(user)] == ["host.ok", "engine.ok", "store.ok"]
    user.run("doctor", "--fix")
    assert "no sandbox named ada" in user.run("doctor", "ada", code=2).err
    only(user, "engine.unusable", PATH=user.folder)
    assert set(user.folder.rglob("*")) == before


def test_a_sandbox_may_be_named_migrate(world, user):
    world.save_only("migrate")
    assert "sandbox.unbuilt" in user.run("doctor", "--offline", "--json", "--", "migrate").out
    assert "--dry-run" in user.run("doctor", "migrate", "--help").out
    for words, expected in [("mi", "migrate"), ("migrate --dr", "--dry-run"), ("--off", "--offline")]:
        line = f"portside doctor {words}"
        offered = user.run(_PORTSIDE_COMPLETE="bash_complete", COMP_WORDS=line, COMP_CWORD=line.count(" "))
        assert offered.out.split() == [f"plain,{expected}"]


def test_a_store_that_cannot_be_used_stops_no_other_check(world, user, here, monkeypatch):
    world.save_only()
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert faults(here()) == ["store.foreign"]
    with closing(sqlite3.connect(user.state / "portside.db")) as connection, connection:
        connection.execute("UPDATE _sqlite_migrations SET name = name || '_of_tomorrow'")
    before = user.files()
    only(user, "store.newer", "--fix", "--yes")
    assert {"host.ok", "engine.ok", "sandbox.unchecked"} <= {each["id"] for each in diagnose(user, "ada", code=1)}
    assert user.files() == before


def test_an_older_store_is_read_and_not_migrated(world, user, here, monkeypatch):
    world.save_only()
    later = user.folder / "9999_later.py"
    later.write_text("def migrate(db):\n    db.execute('CREATE TABLE later (x)')\n")
    files, before = database._list_migrations(), user.files()
    monkeypatch.setattr(database, "_list_migrations", lambda: [*files, later])
    assert "sandbox.unbuilt" in [each["id"] for each in here("--offline")]
    assert user.files() == before


def test_one_unreadable_entry_hides_no_other(world, user):
    world.save_only()
    save(user, twin(entry(user), "abe", "other"))
    with closing(sqlite3.connect(user.state / "portside.db")) as connection, connection:
        connection.execute("UPDATE sandboxes SET record = '{' WHERE name = 'abe'")
    findings = diagnose(user, code=1)
    assert faults(findings) == ["store.damaged"]
    assert "channel.ok" in [each["id"] for each in findings]


def test_a_check_that_crashes_is_one_finding_without_its_words(world, here, monkeypatch):
    world.save_only()

    def crash(*_):
        raise RuntimeError("a-secret-that-nobody-remembered")

    monkeypatch.setattr("portside.channels.telegram.Telegram.verify", crash)
    findings = here()
    assert faults(findings) == ["check.crashed"]
    assert "model.ok" in [each["id"] for each in findings]
    assert "a-secret" not in json.dumps(findings)
    monkeypatch.setattr(host, "_read_memory_mb", lambda: 1)
    monkeypatch.setattr(host, "STATE_MB", 1 << 40)
    assert faults(here("--offline")) == ["host.memory", "host.disk"]


def test_offline_remembers_no_token_since_each_would_slow_every_line(world, here, monkeypatch):
    world.save_only()
    monkeypatch.setattr(redact, "_secrets", set())
    assert faults(here("--offline")) == []
    assert not redact._secrets


def test_a_hung_look_up_holds_nothing_up(monkeypatch):
    release, daemons = threading.Event(), []

    def hang(*_, **__):
        daemons.append(threading.current_thread().daemon)
        release.wait()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    with pytest.raises(Unreachable, match="timed out"):
        Http(timeout=0.3).request("GET", "https://example.invalid/")
    release.set()
    assert daemons == [True]


def test_work_that_never_had_its_turn_is_not_called_timed_out(monkeypatch):
    for name, value in {"_MAX_THREADS": 1, "_DEADLINE_SECONDS": 0.5, "CALL_SECONDS": 0.01}.items():
        monkeypatch.setattr(pool, name, value)
    release = threading.Event()
    with pool.DeadlinePool() as workers:
        first, second = workers.submit(release.wait), workers.submit(release.wait)
        with pytest.raises(pool.TaskTimeout):
            first.get()
        with pytest.raises(pool.TaskSkipped):
            second.get()
    release.set()


def test_a_conflict_is_one_finding_that_names_all_its_sandboxes(world, user):
    world.save_only()
    ada = entry(user)
    # One shares the token, and one the bot under a reissued token.
    for name, token, identity in [("bo", world.bot.token, ""), ("cy", "new", str(world.bot.id)), ("di", "own", "7")]:
        for secret in (token, world.model.key, world.internet.proxy_url):
            Store(user.state).secrets.put(name, secret)
        save(user, twin(ada, name, token, identity))
    assert only(user, "conflict.matching-token", "--offline")["sandboxes"] == ["ada", "bo", "cy"]
    assert faults(diagnose(user, "di", "--offline")) == []
    save(user, twin(ada, "ed", None))
    assert "ed" in only(user, "conflict.unknown-token", "di", "--offline", severity="warning")["sandboxes"]
    crowd = [twin(ada, f"s{number}", "same") for number in range(3000)]
    (found,) = conflicts.check_conflicts(crowd)
    assert (len(found.sandboxes), "2,997 more" in found.message) == (3000, True)


def test_the_model_and_the_way_out(world, user):
    world.save_only()
    world.internet.fault("api.openai.com", "untrusted")
    only(user, "model.tls")
    world.internet.fault("api.openai.com", None)
    ada = entry(user)
    save(user, ada.with_record(model=replace(ada.record.model, model="gpt-0")))
    only(user, "model.not-listed", severity="warning")
    world.model.key = "another"
    only(user, "model.key-rejected")
    world.internet.ca_file.unlink()
    only(user, "proxy.ca-missing")
    (user.state / "secrets" / ada.id / ada.record.model.key_hash).unlink()
    (user.state / "secrets" / ada.id / ada.record.host_env.proxy_hash).unlink()
    assert faults(diagnose(user, code=1)) == ["proxy.address-missing", "proxy.ca-missing", "model.key-missing"]


def test_a_sandbox_that_is_unfinished_or_of_an_unknown_agent(world, user):
    world.save_only()
    save(user, entry(user).with_record(state=State.ONBOARDING_NO_ENGINE, model=None))
    only(user, "sandbox.unfinished")
    save(user, replace(entry(user), agent="gone").with_record(state=State.UNBUILT_NO_ENGINE))
    assert faults(diagnose(user, code=1)) == ["sandbox.unknown-agent", "model.missing"]


def test_overrides_and_a_dead_agent(world, user):
    user.environment["PORTSIDE_CACHE"] = str(user.folder / "cache")
    world.onboard()
    overrides = user.state / "sandboxes" / entry(user).id / "overrides.json"
    overrides.write_text("{")
    only(user, "sandbox.overrides-unreadable", severity="warning")
    overrides.write_text('{"colour": "red"}')
    only(user, "sandbox.overrides-not-applied", severity="warning")
    overrides.unlink()
    user.run("agents", "install", "tiny", "--agent-version", "1.0-broken")
    save(user, entry(user).with_record(agent_version="1.0-broken"))
    wait_for(lambda: "restarting it" in user.run("logs", "ada").out)
    only(user, "sandbox.crashed")
    save(user, entry(user).with_record(agent_version="1.0", model=None))
    wait_for(lambda: user.states() == {"ada": "failed"})
    only(user, "model.missing")


def test_it_notices_an_install_that_was_not_imported(user):
    folder = user.folder / "home" / ".nemoclaw"
    folder.mkdir()
    (folder / "sandboxes.json").write_text(json.dumps({"sandboxes": {"old": {"name": "old"}}}))
    assert ".nemoclaw" in only(user, "legacy.not-imported", severity="warning")["message"]
    user.run("doctor", "migrate", "--yes")
    assert "legacy.not-imported" not in faults(diagnose(user, "--offline", code=None))


def test_a_hung_agent_a_failed_supervisor_and_a_lost_ca(world, user):
    world.onboard()
    user.inside("ada", "kill -STOP $(cat /tmp/pid); rm /tmp/health.json")
    only(user, "sandbox.not-answering")
    user.inside("ada", "kill -CONT $(cat /tmp/pid)")

    # The supervisor cannot write the settings, so it gives up at once.
    settings = user.state / "instances" / entry(user).instance / "settings" / "tiny.json"
    settings.unlink()
    settings.mkdir()
    user.run("channels", "set", "ada", "telegram", "allowedIds=42,43", code=1)
    only(user, "sandbox.failed")
    settings.rmdir()

    (user.state / "secrets" / entry(user).id / entry(user).record.ca_hash).unlink()
    only(user, "proxy.key-missing")
    user.run("rebuild", "ada")
    assert faults(diagnose(user)) == []
