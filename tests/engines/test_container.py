"""Podman's and Docker's command lines, and the reading of their answers. tests/contract runs the real engines."""

import csv
import json
import os
import shlex
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from portside import engines
from portside.engines import layout
from portside.engines.base import LogLine, Observation
from portside.engines.container import observing, shares
from portside.engines.container.attached import Attached
from portside.engines.container.client import Client
from portside.engines.container.dialects import BY_ID, DOCKER, PODMAN
from portside.engines.container.inventory import Container
from portside.engines.container.settings import Nature
from portside.engines.container.walls import Walls
from portside.engines.stamped import log_lines
from portside.errors import BadInput, EngineUnreachable, Failure
from portside.plan.sandbox import Placement
from portside.spec import SharedFolder

NATIVE = Nature("native", "plain", False, layout.USER)
KERNEL = os.uname().release
DOCKER_INFO = {"OSType": "linux", "ServerVersion": "20.10.24+dfsg1", "KernelVersion": KERNEL}
PODMAN_INFO = {"host": {"kernel": KERNEL, "security": {"rootless": True}}, "version": {"Version": "4.3.1"}}
DOWN = "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is the docker daemon running?"
both = pytest.mark.parametrize("dialect", BY_ID.values(), ids=list(BY_ID))


class Program:
    """A `podman` or `docker` that gives set answers, by how its arguments begin, and fails at any other call."""

    def __init__(self, folder):
        self.folder = folder

    def answers(self, name, replies):
        script = f'#!/bin/sh\necho "$*" >> {self.folder}/calls\ncase "$*" in\n'
        for start, reply in replies.items():
            out, err, code = reply if isinstance(reply, tuple) else (reply, "", 0)
            out = out if isinstance(out, str) else json.dumps(out)
            script += f"'{start}'*) printf %s {shlex.quote(out)}; printf %s {shlex.quote(err)} >&2; exit {code};;\n"
        self.script(name, script + 'esac\necho "unexpected: $*" >&2; exit 99\n')

    def script(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def docker(self, info=(), address="unix:///run/docker.sock", version="Docker version 20.10.24"):
        context = {"context inspect --format={{.Name}}": "work\n", "context inspect": address}
        self.answers("docker", {"--version": version, "info": DOCKER_INFO | dict(info), **context})

    def calls(self):
        return (self.folder / "calls").read_text().splitlines()

    def engine(self, name, placed=False):
        placement = Placement({**NATIVE.remembered(), "home": "ours"}, "image") if placed else None
        return engines.get(name, self.folder / "state", placement)


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in (*DOCKER.variables, *PODMAN.variables):
        monkeypatch.delenv(name, raising=False)
    return Program(tmp_path)


def inspected(role, owner="ours", status="running"):
    labels = {"portside.instance": "portside-1", "portside.role": role, "portside.home": owner}
    return {
        "Id": f"id-{role}",
        "Name": f"/portside-1-{role}",
        "State": {"Status": status},
        "Config": {"Labels": labels},
    }


def mounts(arguments):
    rows = csv.reader(each.removeprefix("--mount=") for each in arguments if each.startswith("--mount="))
    return {row[1].removeprefix("source="): row[2:] for row in rows}


@both
def test_every_container_is_confined_and_only_the_proxy_has_a_network_or_the_secrets(dialect):
    walls = Walls(dialect, NATIVE, "portside-1", "image")
    agent, proxy, passing = walls.agent({}), walls.proxy(), walls.passing(["true"], home=True)

    confined = {"--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only", "--init", "--user=1000:1000"}
    unproxied = {"--http-proxy=false"} if dialect is PODMAN else {"--env=HTTPS_PROXY", "--env=http_proxy"}
    for arguments in (agent, proxy, passing):
        assert confined | unproxied <= set(arguments[: arguments.index("image")])
    assert ["--network=none" in each for each in (agent, proxy, passing)] == [True, False, True]
    assert ["portside-1-private" in mounts(each) for each in (agent, proxy, passing)] == [False, True, False]
    assert [name for name, options in mounts(agent).items() if "ro=true" not in options] == ["portside-1-home"]
    assert "portside-1-home" not in mounts(proxy)
    assert {"--rm", "--log-driver=none"} <= set(passing)
    assert f"--restart={'always' if dialect is PODMAN else 'unless-stopped'}" in set(agent) & set(proxy)


@pytest.mark.parametrize(
    ("dialect", "where", "rootless", "name"),
    [
        (PODMAN, "native", True, None),
        (DOCKER, "native", False, None),
        (DOCKER, "native", True, "host.docker.internal"),
        (DOCKER, "vm", False, "host.docker.internal"),
        (PODMAN, "vm", True, "host.containers.internal"),
        (DOCKER, "remote", False, "host.docker.internal"),
    ],
)
def test_the_proxy_is_on_the_hosts_network_or_is_told_the_hosts_name(dialect, where, rootless, name):
    proxy = Walls(dialect, replace(NATIVE, where=where, rootless=rootless), "portside-1", "image").proxy()

    assert ("--network=host" in proxy) == (name is None)
    assert (proxy[-1] if "--loopback" in proxy else None) == name


def test_a_folders_name_adds_no_option_to_its_mount():
    name = '/srv/a,source=/,"b\nc'
    agent = Walls(DOCKER, NATIVE, "portside-1", "image").agent({"/shared/a,b": SharedFolder(Path(name), False)})

    assert mounts(agent)[name] == ["target=/shared/a,b", "ro=true"]


def test_a_share_that_would_not_work_or_could_be_swapped_is_refused(tmp_path):
    tmp_path.chmod(0o755)
    reading, writing = SharedFolder(tmp_path, False), SharedFolder(tmp_path, True)
    stranger = replace(NATIVE, user="4321:4321")

    assert shares.obstacle(stranger, reading, []) == ""
    assert "chown -R 4321" in shares.obstacle(stranger, writing, [])
    assert "cannot write" not in shares.obstacle(replace(NATIVE, user=f"{os.getuid()}:4321"), writing, [])
    assert shares.obstacle(replace(stranger, ids="kept"), writing, [writing]) == ""
    assert "not yours" in shares.obstacle(replace(stranger, ids="shifted"), writing, [])
    assert "link" in shares.obstacle(replace(stranger, ids="kept"), SharedFolder(tmp_path / "in", False), [writing])


@pytest.mark.parametrize(
    ("answer", "kind", "remedy"),
    [
        (("", DOWN, 1), EngineUnreachable, "systemctl start docker"),
        ({"ServerErrors": [DOWN]}, EngineUnreachable, "systemctl start docker"),
        (("", "Got permission denied while trying to connect to the Docker daemon", 1), EngineUnreachable, "usermod"),
        ("not JSON", EngineUnreachable, "docker info"),
        (DOCKER_INFO | {"OSType": "windows"}, Failure, "Linux containers"),
        (DOCKER_INFO | {"ServerVersion": "19.03.1"}, Failure, "20.10"),
        (DOCKER_INFO | {"BuildahVersion": "1.28.2"}, Failure, "--engine podman"),
    ],
)
def test_a_docker_that_cannot_be_used_gets_its_own_remedy(program, answer, kind, remedy):
    program.answers("docker", {"--version": "Docker version 28", "info": answer})

    with pytest.raises(Failure) as raised:
        program.engine("docker").check_host()

    assert (raised.type, remedy in raised.value.remedy) == (kind, True)


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("Cannot connect to Podman. Please verify your connection to the Linux system", "podman.socket"),
        ('Error: command required for rootless mode with multiple IDs: exec: "newuidmap": not found', "uidmap package"),
    ],
)
def test_a_podman_that_cannot_be_used_gets_its_own_remedy(program, words, remedy):
    program.answers("podman", {"info": ("", words, 125)})

    with pytest.raises(EngineUnreachable) as raised:
        program.engine("podman").check_host()

    assert (f"\n  {words}" in raised.value.message, remedy in raised.value.remedy) == (True, True)


def test_podman_under_dockers_name_is_named(program):
    program.docker(version="podman version 4.3.1")

    with pytest.raises(Failure, match="leads to Podman"):
        program.engine("docker").check_host()


@both
def test_an_engine_that_is_missing_down_or_confused_never_reads_as_absent(program, dialect):
    engine = program.engine(dialect.program, placed=True)
    with pytest.raises(EngineUnreachable, match="not installed"):
        engine.observe("portside-1")
    for words in (DOWN, "Error: database is locked"):
        program.answers(dialect.program, {"": ("[]", words, 1)})
        for ask in (engine.observe, engine.stop, engine.destroy, engine.has_home, engine.proxy_line):
            with pytest.raises(EngineUnreachable):
                ask("portside-1")


def test_an_engine_that_hangs_is_given_up_on(program):
    program.script("docker", "#!/bin/sh\nexec /bin/sleep 600\n")

    with pytest.raises(EngineUnreachable, match="no answer"):
        Client(DOCKER, {}).attempt("ps", seconds=0.1)


@pytest.mark.parametrize(
    ("info", "address", "uid", "expected"),
    [
        ({}, "unix:///run/docker.sock", 0, ("native", "plain", "1000:1000")),
        ({}, "unix:///run/docker.sock", 1234, ("native", "plain", "1234:99")),
        (
            {"SecurityOptions": ["name=rootless"]},
            "unix:///run/user/docker.sock",
            1234,
            ("native", "shifted", "1000:1000"),
        ),
        ({"OperatingSystem": "Docker Desktop"}, "unix:///d.sock", 501, ("vm", "plain", "1000:1000")),
        ({"KernelVersion": "6.8-colima"}, "tcp://127.0.0.1:2375", 501, ("vm", "plain", "1000:1000")),
        ({}, "ssh://me@server.example", 1234, ("remote", "plain", "1000:1000")),
    ],
)
def test_placing_settles_where_docker_is_and_who_the_agent_is(program, monkeypatch, info, address, uid, expected):
    program.docker(info, address)
    monkeypatch.setattr(os, "getuid", lambda: uid)
    monkeypatch.setattr(os, "getgid", lambda: 99)

    placed = program.engine("docker").place({})

    assert (placed["where"], placed["ids"], placed["user"], placed["DOCKER_CONTEXT"]) == (*expected, "work")
    engine = engines.get("docker", program.folder, Placement(placed))
    assert bool(engine.why_no_shares()) == (placed["where"] == "remote")
    assert bool(engine.why_not_loopback()) == (placed["where"] == "remote" or placed["ids"] == "shifted")


def test_another_shell_does_not_move_a_placed_sandbox(program, monkeypatch):
    program.answers("podman", {"info": PODMAN_INFO})
    placed = program.engine("podman").place({"PORTSIDE_BASE_IMAGE": "base", "HTTPS_PROXY": "http://a:b@proxy"})
    monkeypatch.setenv("CONTAINER_HOST", "ssh://elsewhere")
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy")
    program.script("podman", '#!/bin/sh\necho "[$CONTAINER_HOST$HTTPS_PROXY]" >&2; exit 1\n')
    engine = engines.get("podman", program.folder / "moved", Placement(placed))

    assert engine.place(os.environ) == placed
    assert (placed["ids"], "proxy" in str(placed)) == ("kept", False)
    with pytest.raises(EngineUnreachable, match=r"\[\]"):
        engine.survey()


def test_an_address_with_a_password_is_not_stored(program):
    with pytest.raises(BadInput, match="password"):
        program.engine("podman").place({"CONTAINER_HOST": "ssh://me:hunter2@server.example/podman.sock"})


def test_observing_takes_one_call(program):
    program.answers("docker", {"container inspect": [inspected("agent"), inspected("proxy")]})

    assert program.engine("docker", placed=True).observe("portside-1") == Observation("running", True)
    assert len(program.calls()) == 1


@both
def test_what_has_our_name_and_not_our_label_is_never_touched(program, dialect):
    theirs = {"Name": "portside-1-home", "Labels": None}
    found = {"container inspect": [inspected("agent", "theirs")], "volume inspect": [theirs]}
    program.answers(dialect.program, {"ps": "id-agent", "volume ls": "portside-1-home", **found})
    engine = program.engine(dialect.program, placed=True)

    assert (engine.observe("portside-1").agent, engine.survey()) == ("absent", [])
    assert engine.capture("portside-1", ["true"], 1) is None
    engine.destroy("portside-1")
    with pytest.raises(Failure, match="left alone"):
        engine.copy_in("portside-1", ".", "name", [])

    assert not [call for call in program.calls() if not call.startswith(("ps", "volume ls", *found))]


@pytest.mark.parametrize(
    ("status", "age", "error", "expected"),
    [
        ("running", 999, "", "running"),
        ("restarting", 50, "", "restarting"),
        ("exited", 1, "", "restarting"),
        ("exited", 999, "", "stuck"),
        ("exited", 1, "bind source path does not exist", "stuck"),
        ("created", 1, "", "starting"),
        ("created", 999, "", "stuck"),
        ("paused", 1, "", "stuck"),
    ],
)
def test_a_container_that_nothing_will_start_is_stuck(status, age, error, expected):
    agent = Container("id", "name", {}, status, 2, 7, error, 1000 - age)

    seen = observing.observation(agent, None, 1000)

    assert (seen.agent, seen.restarts, bool(seen.reason)) == (expected, 2, expected == "stuck")


def test_log_lines_are_read_in_either_engines_time():
    printed = "1970-01-01T00:00:01.5Z old\n1970-01-01T01:00:02.250000001+01:00 a\rb\n1970-01-01T00:00:03Z \nWARN: own\n"

    assert list(log_lines("agent", printed, 1.5)) == [LogLine(2.25, "agent", "a\rb"), LogLine(3, "agent", "")]


def test_a_stream_carries_bytes_both_ways_and_keeps_the_engines_words_apart(program):
    program.script("docker", "#!/bin/sh\necho warned >&2; /bin/cat; exit 3\n")
    attached = Attached(Client(DOCKER, {}), [])

    attached.stream.sendall(bytes(range(256)))
    attached.stream.shutdown(socket.SHUT_WR)

    with attached.stream.makefile("rb") as answer:
        assert answer.read() == bytes(range(256))
    assert attached.finish() == (3, "warned\n")
