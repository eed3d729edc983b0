"""A proxy, a supervisor or an image of an older release may be at the other end of each of these formats."""

import contextlib
import io
import json
import socket
import threading
import time
from dataclasses import replace
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from portside import channels, sockets
from portside.egress import daemon, document
from portside.egress.line import Line
from portside.engines import layout
from portside.engines.base import Streams
from portside.engines.bubblewrap import walls
from portside.engines.guest import frames
from portside.engines.sessions import SessionEngine
from portside.plan import chat
from portside.plan.runs import Run, Summary
from portside.spec import RUNS_FILE, Launch
from portside.store import Store
from portside.supervisor import control, handle
from portside.supervisor.serve import Supervisor
from portside.supervisor.site import Site
from tests.golden.samples import EVENT, INVITE_MATCH, POLICY, REPORT, SANDBOX, assert_golden, golden

LAUNCH = Launch(("fake-agent", "run"), {"FAKE": "1"}, {}, {"config.json": "{}"}, {".fake/env": "A=1"})


def test_the_policy_document():
    assert_golden("policy", json.loads(document.dump(POLICY, 7)))
    assert document.load(json.dumps(golden("policy")).encode()) == (POLICY, 7)


def test_a_proxy_answers_with_the_golden_events_and_invite_matches(tmp_path):
    pushed = []
    proxy = SimpleNamespace(sightings=lambda: [EVENT], take_catches=lambda: [INVITE_MATCH])
    keeper, listener = SimpleNamespace(proxy=proxy, push=pushed.append), sockets.listen(tmp_path / "sock")
    # The daemon accepts for ever, so its thread gets one caller and then sleeps.
    callers = [listener]
    once = SimpleNamespace(accept=lambda: callers.pop().accept() if callers else threading.Event().wait())
    threading.Thread(target=daemon.attend, args=[keeper, once], daemon=True).start()
    with listener, sockets.connect(tmp_path / "sock", 10) as caller, caller.makefile("rb") as lines:
        caller.sendall(b'{"ask": "sightings"}\n{"ask": "catches"}\n{"ask": "enforce", "document": "fake"}\n')
        assert_golden("proxy_replies", [json.loads(lines.readline()) for _ in range(3)])
    assert pushed == [b"fake"]


def test_the_host_reads_the_golden_events_and_invite_matches():
    ours, theirs = socket.socketpair()
    with theirs, contextlib.closing(Line(ours)) as line:
        events, matches, _ = (json.dumps(reply).encode() + b"\n" for reply in golden("proxy_replies"))
        theirs.sendall(events + matches)
        assert (line.sightings(), line.take_catches()) == ([EVENT], [INVITE_MATCH])
        assert list(map(json.loads, theirs.recv(4096).splitlines())) == [{"ask": "sightings"}, {"ask": "catches"}]


def test_a_supervisor_answers_with_the_golden_report(tmp_path):
    supervisor = Supervisor(Site(Store(tmp_path)), replace(SANDBOX, engine="bubblewrap"), print)
    supervisor._report = REPORT
    supervisor._inbound.troubles = lambda: [EVENT]
    with (
        contextlib.closing(control.Answerer(tmp_path, supervisor._answer)),
        sockets.connect(tmp_path / "control.sock", 10) as caller,
        caller.makefile("rb") as lines,
    ):
        caller.sendall(b'{"protocol": 2, "op": "status"}\n')
        assert_golden("supervisor_reply", json.loads(lines.readline()))


def test_a_command_sends_the_golden_requests_and_reads_the_golden_report(tmp_path):
    site, requests, reply = Site(Store(tmp_path)), [], golden("supervisor_reply")
    (folder := site.folder(SANDBOX)).mkdir(parents=True)
    with contextlib.closing(control.Answerer(folder, lambda request: requests.append(request) or reply)):
        assert control.status(folder) == replace(REPORT, sightings=reply["sightings"])
        control.ask_for_probe(folder)
        handle.restart(site, SANDBOX)
        control.end(folder, 10)
    assert requests == [{"protocol": 2, "op": op} for op in ("status", "probe", "restart", "exit")]


def test_the_runs_view():
    run = Run("0123abcd", "ada", "rebuild", "failed", True, 1000.5, 2000.5, Summary("It failed.", "Why.", "Retry."))
    view = chat.view(chat.Facts("ada", [run], ["telegram"], ["telegram"], channels.manifests(), str))

    def without_wording(value):
        return {key: without_wording(each) for key, each in value.items()} if isinstance(value, dict) else value[:0]

    assert_golden("runs_view", {RUNS_FILE: view | {"replies": list(map(without_wording, view["replies"]))}})


def test_a_frame_is_a_kind_a_length_and_a_payload():
    kinds = [frames.REQUEST, frames.INPUT, frames.RESIZE, frames.OUTPUT, frames.ERRORS, frames.EXIT, frames.DIAL]
    kinds += [frames.GREETING, frames.PULSE, frames.GOODBYE, frames.CARRY, frames.STAGE]
    assert b"".join(kinds) == b"qiroexdgpbcs"
    ours, theirs = socket.socketpair()
    with ours, theirs:
        frames.Wire(ours).send(frames.OUTPUT, b"fake")
        assert theirs.recv(64) == b"o\0\0\0\4fake"
        theirs.sendall(b"p\0\0\0\0x\0\0\0\x017")
        assert frames.Wire(ours).receive() == (frames.EXIT, b"7")


class RecordingEngine(SessionEngine):
    """Its container greets, records the frames that it is sent, and ends each command with code 0."""

    def __init__(self, home):
        super().__init__(home)
        self.heard = []

    def observe(self, instance):
        return SimpleNamespace(agent="running", restarts=0)

    def open_running(self, instance, role, command):
        assert command == layout.SESSION_COMMAND
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._serve, args=[theirs], daemon=True).start()
        return ours

    def open_passing(self, instance, command, *, home):
        return self.open_running(instance, "agent", command)

    def _serve(self, connection):
        wire = frames.Wire(connection)
        with connection, contextlib.suppress(EOFError, OSError):
            wire.send(b"g", json.dumps({"time": time.time()}).encode())
            while (frame := wire.receive()) != (b"i", b""):
                self.heard.append([frame[0].decode(), json.loads(frame[1])])
                if frame[0] == b"d":
                    wire.send(b"d", b"")
                    return
            wire.send(b"x", b"0")
            wire.receive()


RecordingEngine.__abstractmethods__ = frozenset()


@pytest.fixture
def engine(tmp_path):
    return RecordingEngine(tmp_path)


def test_the_seed_and_its_order_json(engine):
    engine.publish("ada", RUNS_FILE, "fake view")
    seed = json.loads(engine.seed("ada", LAUNCH))
    seed["files"][layout.ORDER] = json.loads(seed["files"][layout.ORDER])
    assert_golden("guest_seed", seed)


def test_the_requests_that_start_programs_in_an_image(engine, tmp_path):
    engine.publish("ada", RUNS_FILE, "fake view")
    engine.export_state("ada", ["state/*"], io.BytesIO())
    engine.import_state("ada", ["state/*"], io.BytesIO())
    with engine.copy_out("ada", "fake/path") as copied:
        copied.read()
    engine.copy_in("ada", "fake/path", "fake-name", [])
    engine.capture("ada", ["fake-probe"], 10)
    with (tmp_path / "terminal").open("w+b") as file:
        engine.exec("ada", ["fake-shell"], Streams(*[file.fileno()] * 3, False))
    engine.rehearse("ada", LAUNCH, ["fake-check"], 10)
    engine.dial("ada", 8080, 10).close()
    engine.proxy_line("ada").close()
    assert_golden("guest_requests", engine.heard)


def test_the_commands_that_start_containers():
    commands = {
        "agent": layout.AGENT_COMMAND,
        "sidecar": layout.SIDECAR_COMMAND,
        "session": layout.SESSION_COMMAND,
        "proxy": layout.proxy_command(loopback="host.example"),
        "proxy in a cluster": layout.proxy_command(port=3128),
        "bubblewrap": walls.guest_command("init"),
    }
    assert_golden("container_commands", commands)


@pytest.mark.parametrize("name", ["backup", "entry", "furnish", "init", "session", "state", "transfer"])
def test_each_guest_program_keeps_its_name(name):
    assert find_spec(f"{frames.__package__}.{name}")
