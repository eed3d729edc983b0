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
from portside.chat import messages
from portside.domain.events import ProxyEvent
from portside.domain.runs import Run, RunSummary
from portside.egress import daemon, policy_codec
from portside.egress.control_client import ProxyControlClient
from portside.engines import image_layout
from portside.engines.base import ExecStreams
from portside.engines.bubblewrap import args
from portside.engines.guest import frames
from portside.engines.managed import ImageEngine
from portside.launch import saved_events
from portside.services import Services
from portside.spec import RUNS_FILE, LaunchSpec
from portside.store import Store
from portside.supervisor import protocol
from portside.supervisor.client import control
from portside.supervisor.daemon.loop import Supervisor
from tests.golden.samples import EVENT, INVITE_MATCH, POLICY, REPORT, SANDBOX, assert_golden, golden

LAUNCH = LaunchSpec(("fake-agent", "run"), {"FAKE": "1"}, {}, {"config.json": "{}"}, {".fake/env": "A=1"})


def test_the_policy_document():
    assert_golden("policy", json.loads(policy_codec.dump(POLICY, 7)))
    assert policy_codec.load(json.dumps(golden("policy")).encode()) == (POLICY, 7)


def test_a_proxy_answers_with_the_golden_events_and_invite_matches(tmp_path):
    pushed = []
    proxy = SimpleNamespace(list_events=lambda: [EVENT], take_matches=lambda: [INVITE_MATCH])
    keeper, listener = SimpleNamespace(proxy=proxy, push=pushed.append), sockets.listen(tmp_path / "sock")
    # The daemon accepts for ever, so its thread gets one caller and then sleeps.
    callers = [listener]
    once = SimpleNamespace(accept=lambda: callers.pop().accept() if callers else threading.Event().wait())
    threading.Thread(target=daemon.serve_control, args=[keeper, once], daemon=True).start()
    with listener, sockets.connect(tmp_path / "sock", 10) as caller, caller.makefile("rb") as lines:
        caller.sendall(b'{"ask": "sightings"}\n{"ask": "catches"}\n{"ask": "enforce", "document": "fake"}\n')
        assert_golden("proxy_replies", [json.loads(lines.readline()) for _ in range(3)])
    assert pushed == [b"fake"]


def test_the_host_reads_the_golden_events_and_invite_matches():
    ours, theirs = socket.socketpair()
    with theirs, contextlib.closing(ProxyControlClient(ours)) as line:
        events, matches, _ = (json.dumps(reply).encode() + b"\n" for reply in golden("proxy_replies"))
        theirs.sendall(events + matches)
        assert (line.list_events(), line.take_matches()) == ([EVENT], [INVITE_MATCH])
        assert list(map(json.loads, theirs.recv(4096).splitlines())) == [{"ask": "sightings"}, {"ask": "catches"}]


def test_a_supervisor_answers_with_the_golden_report(tmp_path):
    supervisor = Supervisor(Services(Store(tmp_path)), replace(SANDBOX, engine="bubblewrap"), print)
    supervisor._status.current, supervisor._upgrades.upgraded = REPORT, True
    supervisor._webhooks.list_bind_errors = lambda: [EVENT]
    with (
        contextlib.closing(protocol.ControlServer(tmp_path, supervisor._handle_request)),
        sockets.connect(tmp_path / "control.sock", 10) as caller,
        caller.makefile("rb") as lines,
    ):
        caller.sendall(b'{"protocol": 2, "op": "status"}\n')
        assert_golden("supervisor_reply", json.loads(lines.readline()))


def test_a_command_sends_the_golden_requests_and_reads_the_golden_report(tmp_path):
    services, requests, reply = Services(Store(tmp_path)), [], golden("supervisor_reply")
    (folder := services.folder(SANDBOX)).mkdir(parents=True)
    with contextlib.closing(protocol.ControlServer(folder, lambda request: requests.append(request) or reply)):
        assert protocol.query_status(folder) == replace(REPORT, events=[EVENT])
        protocol.request_probe(folder)
        control.restart(services, SANDBOX)
        protocol.request_exit(folder, 10)
    assert requests == [{"protocol": 2, "op": op} for op in ("status", "probe", "restart", "exit")]


def test_a_report_of_another_release_is_read_as_far_as_it_is_known(tmp_path):
    (event,) = golden("supervisor_reply")["sightings"]
    events = [event | {"kind": "novel"}, event | {"novel": 1}, None]
    reply = {"protocol": 3, "agent": "novel", "novel": 1, "sightings": events}
    with contextlib.closing(protocol.ControlServer(tmp_path, lambda _: reply)):
        assert protocol.query_status(tmp_path) == protocol.SupervisorStatus(protocol=3, events=[ProxyEvent(**event)])


def test_one_bad_saved_event_does_not_discard_the_others(tmp_path):
    (event,) = golden("supervisor_reply")["sightings"]
    saved_events.get_path(tmp_path).write_text(json.dumps([{"kind": 1}, event, event | {"count": "two"}]))
    assert saved_events.read(tmp_path) == [ProxyEvent(**event)]


def test_the_runs_view():
    run = Run("0123abcd", "ada", "rebuild", "failed", True, 1000.5, 2000.5, RunSummary("It failed.", "Why.", "Retry."))
    view = messages.build_view(
        messages.RunsViewInput("ada", [run], ["telegram"], ["telegram"], channels.load_manifests(), str)
    )

    def without_wording(value):
        return {key: without_wording(each) for key, each in value.items()} if isinstance(value, dict) else value[:0]

    assert_golden("runs_view", {RUNS_FILE: view | {"replies": list(map(without_wording, view["replies"]))}})


def test_a_frame_is_a_kind_a_length_and_a_payload():
    kinds = [frames.REQUEST, frames.STDIN, frames.RESIZE, frames.STDOUT, frames.STDERR, frames.EXIT, frames.CONNECT]
    kinds += [frames.HANDSHAKE, frames.HEARTBEAT, frames.GOODBYE, frames.TUNNEL, frames.STAGE]
    assert b"".join(kinds) == b"qiroexdgpbcs"
    ours, theirs = socket.socketpair()
    with ours, theirs:
        frames.FramedSocket(ours).send(frames.STDOUT, b"fake")
        assert theirs.recv(64) == b"o\0\0\0\4fake"
        theirs.sendall(b"p\0\0\0\0x\0\0\0\x017")
        assert frames.FramedSocket(ours).receive() == (frames.EXIT, b"7")


class RecordingEngine(ImageEngine):
    """Its container greets, records the frames that it is sent, and ends each command with code 0."""

    def __init__(self, home):
        super().__init__(home)
        self.heard = []

    def get_status(self, instance):
        return SimpleNamespace(agent="running", restarts=0)

    def open_exec(self, instance, role, command):
        assert command == image_layout.SESSION_COMMAND
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._serve, args=[theirs], daemon=True).start()
        return ours

    def open_ephemeral(self, instance, command, *, home):
        return self.open_exec(instance, "agent", command)

    def _serve(self, connection):
        wire = frames.FramedSocket(connection)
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
    engine.publish_view("ada", RUNS_FILE, "fake view")
    seed = json.loads(engine.build_seed("ada", LAUNCH))
    seed["files"][image_layout.GUEST_CONFIG] = json.loads(seed["files"][image_layout.GUEST_CONFIG])
    assert_golden("guest_seed", seed)


def test_the_requests_that_start_programs_in_an_image(engine, tmp_path):
    engine.publish_view("ada", RUNS_FILE, "fake view")
    engine.export_state("ada", ["state/*"], io.BytesIO())
    engine.import_state("ada", ["state/*"], io.BytesIO())
    with engine.copy_out("ada", "fake/path") as copied:
        copied.read()
    engine.copy_in("ada", "fake/path", "fake-name", [])
    engine.capture("ada", ["fake-probe"], 10)
    with (tmp_path / "terminal").open("w+b") as file:
        engine.exec("ada", ["fake-shell"], ExecStreams(*[file.fileno()] * 3, False))
    engine.run_isolated("ada", LAUNCH, ["fake-check"], 10)
    engine.connect("ada", 8080, 10).close()
    engine.connect_proxy_control("ada").close()
    assert_golden("guest_requests", engine.heard)


def test_the_commands_that_start_containers():
    commands = {
        "agent": image_layout.AGENT_COMMAND,
        "sidecar": image_layout.SIDECAR_COMMAND,
        "session": image_layout.SESSION_COMMAND,
        "proxy": image_layout.proxy_command(loopback="host.example"),
        "proxy in a cluster": image_layout.proxy_command(port=3128),
        "bubblewrap": args.guest_command("init"),
    }
    assert_golden("container_commands", commands)


@pytest.mark.parametrize("name", ["backup", "entry", "furnish", "init", "session", "state", "transfer"])
def test_each_guest_program_keeps_its_name(name):
    assert find_spec(f"{frames.__package__}.{name}")
