"""A supervisor that is suspended, hung or cut off from its socket, and a proxy that dies or hangs in it."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from portside import sockets
from portside.egress import proxy
from portside.errors import Failure
from portside.launch import saved_events
from portside.services import Services
from portside.store import Store
from portside.supervisor import protocol
from portside.supervisor.daemon import loop, runner
from tests.support.harness.state import entry
from tests.support.harness.user import CACHE, PLUGINS
from tests.support.standins.service import wait_for
from tests.support.stress.sweep import (
    CHANGES,
    LOOKS,
    OTHERS,
    REPORTS,
    assert_answers,
    assert_refused,
    set_up_sandbox,
    some,
    sweeping,
)


@pytest.mark.long
def test_a_supervisor_that_cannot_answer_is_named_and_can_be_stopped(world, user, long):
    set_up_sandbox(world)
    folder = Store(user.state).folder(entry(user).id)
    path = folder / "control.sock"
    for damage in (lambda: None, lambda: path.write_text("x"), path.mkdir):
        path.unlink()
        damage()
        wait_for(lambda: protocol.query_status(folder), what="the supervisor to listen anew")
    for garbage in (b"\xff\n", b"[]\n", b"x" * 9999):
        with sockets.connect(path, 5) as caller:
            caller.sendall(garbage)

    (supervisor,) = user.supervisors()
    os.kill(supervisor, signal.SIGSTOP)
    with sweeping(world) as sweeper:
        for command, result in sweeper.each(*some(REPORTS[:-1], long, 2, 0)):
            assert result.code == 0, (command, result.text)
        result = sweeper.run("network allow ada a.example")
        assert_refused("network allow", result, "The change is saved, but not yet in force")
        assert f"kill -CONT {supervisor}" in result.err
        if long:
            others = [each for each in (*LOOKS, *CHANGES[1:-2], *OTHERS) if "--fix" not in each]
            for command, result in sweeper.each(*others):
                if command in CHANGES and result.code == 1 and "rollback" not in command:
                    assert_refused(command, result, "is suspended")
        sweeper.must("stop ada")
        assert user.supervisors() == []

        path.unlink()
        path.mkdir()
        saved_events.get_path(folder).write_text('[{"kind": 1}]')
        sweeper.must("network list ada")
        sweeper.must("start ada")
        assert "a.example" in sweeper.must("network list ada").out


def test_a_hung_supervisor_is_killed_when_asked_to_exit(user, tmp_path):
    program = "import socket, time; s = socket.socket(socket.AF_UNIX); s.bind('control.sock'); s.listen()"
    program += "; print(flush=True); time.sleep(99)"
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stdout=subprocess.PIPE) as hung:
        hung.stdout.readline()
        with pytest.raises(Failure, match="does not answer"):
            protocol.send_request(tmp_path, {"op": "status"}, 0)
        protocol.request_exit(tmp_path, 0)
        assert hung.wait(10) == -signal.SIGKILL


@pytest.mark.parametrize("reply", [b"\xff\n", b"[]\n"], ids=["bytes", "list"])
def test_another_program_at_the_socket_is_named(tmp_path, reply):
    def answer(listener):
        with listener.accept()[0] as caller:
            caller.recv(4096)
            caller.sendall(reply)

    with sockets.listen(tmp_path / "control.sock") as listener:
        threading.Thread(target=answer, args=[listener]).start()
        with pytest.raises(Failure, match="Another program answers"):
            protocol.query_status(tmp_path)


def test_a_dead_or_hung_proxy_is_replaced_and_a_starved_agent_revived(world, user, monkeypatch):
    world.onboard()
    user.run("stop", "ada")
    monkeypatch.setattr(proxy, "_CLOSE_TIMEOUT", 0.1)
    monkeypatch.setattr(runner, "BACK_OFF", ())
    monkeypatch.setenv("PORTSIDE_CACHE", str(CACHE))
    monkeypatch.syspath_prepend(PLUGINS)
    services, release = Services.from_env(), threading.Event()
    sandbox = services.store.save(entry(user).with_record(running=True), [])
    supervisor = loop.Supervisor(services, sandbox, print)

    def serving(other_than=None):
        current = supervisor._runner._proxy
        return current if current and current._loop and current is not other_than else None

    thread = threading.Thread(target=supervisor.run)
    thread.start()
    try:
        assert_answers(world.bot)
        first = serving()
        first._loop.call_soon_threadsafe(first._loop.stop)
        second = wait_for(lambda: serving(first), what="the dead proxy to be replaced")
        second._loop.call_soon_threadsafe(release.wait)
        with monkeypatch.context() as impatient:
            impatient.setattr(proxy, "_HUNG_SECONDS", 0.5)
            wait_for(lambda: serving(second), what="the hung proxy to be replaced")
        release.set()
        assert_answers(world.bot)

        with monkeypatch.context() as full_disk:
            full_disk.setattr(loop, "is_low_on_space", lambda home: True)
            user.inside("ada", "kill -KILL $(cat /tmp/pid)", code=None)
            wait_for(lambda: supervisor._disk_was_full, what="it to give up")
        assert_answers(world.bot)
    finally:
        release.set()
        supervisor.exiting = True
        thread.join()
