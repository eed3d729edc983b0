"""The supervisor's life, round the tiny agent in a real sandbox."""

import os
import signal
import threading
import time

from portside.services import Services
from portside.store import Store
from portside.supervisor import protocol
from portside.supervisor.client import control
from portside.supervisor.daemon import loop, runner
from portside.supervisor.log import SandboxLog
from tests.support.harness.user import CACHE, PLUGINS
from tests.support.harness.world import OWNER
from tests.support.standins.internet import Page
from tests.support.standins.service import wait_for

REPORTS = ("list", "status ada", "plan ada", "channels list ada", "network list ada", "logs ada")


def log_of(user):
    store = Store(user.state)
    return "\n".join(SandboxLog(store.folder(store.get("ada").id)).tail(1000))


def assert_reports_write_nothing(user):
    before = user.files()
    for report in REPORTS:
        user.json(*report.split())
    assert user.files() == before


def test_a_crashed_agent_comes_back_and_stop_lets_it_flush(world, user):
    world.onboard()
    with user.spawn("logs", "ada", "-f", "-n", "5") as follower:
        try:
            assert any("booted" in line for line in follower.stdout)
            for pause in (1, 2):
                wait_for(lambda: user.run("exec", "ada", "--", "test", "-s", "/tmp/pid", code=None).code == 0)
                user.inside("ada", "kill -KILL $(cat /tmp/pid)", code=None)
                assert any(f"code 137; restarting it in {pause} s" in line for line in follower.stdout)
                assert any("booted" in line for line in follower.stdout)
            assert world.bot.ask(OWNER, "again", expect="again")
        finally:
            follower.kill()
    user.run("stop", "ada")
    last = user.json("logs", "ada", "-n", "2")["lines"]
    assert [line.split(" ", 2)[2] for line in last] == ["agent: flushed", "portside: supervisor stopped"]
    assert (user.states(), user.processes()) == ({"ada": "stopped"}, {})


def test_start_tries_a_failed_agent_at_once(world, user, monkeypatch):
    world.onboard()
    user.inside("ada", "rm -r .tiny/state; touch .tiny/state")
    user.run("stop", "ada")
    monkeypatch.setattr(runner, "BACK_OFF", (0, 0))
    monkeypatch.setattr(runner, "RETRY_DELAYS", (600,))
    monkeypatch.setenv("PORTSIDE_CACHE", str(CACHE))
    monkeypatch.syspath_prepend(PLUGINS)
    services = Services.from_env()
    sandbox = services.store.save(services.store.get("ada").with_record(running=True), [])
    supervisor = loop.Supervisor(services, sandbox, print)
    thread = threading.Thread(target=supervisor.run)
    thread.start()
    try:
        wait_for(lambda: "3 times in a row" in log_of(user), what="it to fail")
        status = user.json("status", "ada")
        assert status["state"] == "failed"
        assert "`portside start ada` tries again" in status["detail"]
        services.engine(sandbox).import_state(sandbox.instance, [".tiny/state"], None)
        user.run("start", "ada")
        assert world.bot.ask(OWNER, "mended", expect="mended")
    finally:
        supervisor.exiting = True
        thread.join()


def test_the_agent_dies_with_its_supervisor_and_reports_never_write(world, user):
    world.onboard()
    assert_reports_write_nothing(user)
    (supervisor,) = user.supervisors()
    world.bot.wait_polling()
    os.kill(supervisor, signal.SIGKILL)
    wait_for(lambda: not world.bot.polling and not user.supervisors(), what="the poll to end")
    assert_reports_write_nothing(user)
    assert "supervisor is gone" in user.json("status", "ada")["detail"]
    wait_for(lambda: user.run("exec", "ada", "--", "true", code=None).code == 1, what="the sandbox to end")
    user.run("start", "ada")
    assert world.bot.ask(OWNER, "back", expect="back")
    assert world.bot.conflicts == 0


def test_reports_make_no_home(user):
    for report in REPORTS:
        user.json(*report.split(), code=0 if report == "list" else 2)
    assert not user.state.exists()
    assert not list((user.folder / "home").iterdir())


def test_serve_runs_alone_in_the_foreground(world, user):
    world.onboard("ada", "--no-start")
    served = user.spawn("serve", "ada")
    assert world.bot.ask(OWNER, "hello", expect="hello")
    assert user.supervisors() == [served.pid]
    assert "already running" in user.run("serve", "ada", code=1).err
    served.terminate()
    assert "agent: flushed" in user.finish(served).out
    assert user.processes() == {}


def test_a_commit_takes_effect_without_a_reload_request(world, user):
    world.internet.mount(Page("docs.example", "a page"))
    world.onboard()
    store = Store(user.state)
    saved = store.save(store.get("ada").with_record(allowed_hosts=("docs.example",)), [])
    wait_for(lambda: protocol.query_status(store.folder(saved.id)).revision == saved.revision, 10, "the revision")
    assert user.inside("ada", "curl -sS https://docs.example/") == "a page"
    store.save(saved.with_record(running=False), [])
    wait_for(lambda: not user.supervisors(), 10, "the supervisor to end")
    assert "flushed" in log_of(user)


def test_a_supervisor_of_another_release_is_replaced(world, user, monkeypatch):
    world.onboard()
    (old,) = user.supervisors()
    for name, value in user.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(protocol, "__version__", "999")
    services = Services.from_env()
    assert control.reload(services, services.store.get("ada")).agent == "running"
    assert len(user.supervisors()) == 1
    assert user.supervisors() != [old]
    assert world.bot.ask(OWNER, "upgraded", expect="upgraded")
    assert "flushed" in log_of(user)


def test_destroy_leaves_nothing(world, user):
    world.save_only("other", bot=world.new_bot())
    world.onboard("doomed-one")
    user.run("rebuild", "doomed-one", "--yes")
    traces = ["doomed-one", user.json("status", "doomed-one")["id"], world.bot.username, world.bot.token]
    user.run("destroy", "doomed-one", "--yes")
    calls = len(world.bot.calls)
    time.sleep(0.3)
    assert (world.bot.polling, len(world.bot.calls), user.processes()) == (False, calls, {})
    assert not [path for path in user.state.rglob("*") if any(trace in path.name for trace in traces)]
    assert not [path for path, content in user.files().items() if any(each.encode() in content for each in traces)]
    assert user.states() == {"other": "unbuilt"}
