"""How Podman or Docker is installed on a host, what follows from that, and the remedy when it cannot be used."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from portside import engines
from portside.domain.sandbox import EngineConfig
from portside.engines.container.args import RunArgs, wrap_command
from portside.engines.container.cli import EngineCli
from portside.engines.container.flavors import DOCKER
from portside.engines.container.settings import EngineProfile
from portside.errors import EngineUnreachable, Failure, UsageError
from portside.flows.core.host import require_resources
from portside.spec import SharedFolder
from tests.support.engines.container_cli import DOCKER_INFO, DOWN, PODMAN_INFO, inspected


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
    ("stderr", "remedy"),
    [
        ("Cannot connect to Podman. Please verify your connection to the Linux system", "podman.socket"),
        ('Error: command required for rootless mode with multiple IDs: exec: "newuidmap": not found', "uidmap package"),
    ],
)
def test_a_podman_that_cannot_be_used_gets_its_own_remedy(program, stderr, remedy):
    program.answers("podman", {"info": ("", stderr, 125)})

    with pytest.raises(EngineUnreachable) as raised:
        program.engine("podman").check_host()

    assert (stderr in raised.value.detail, remedy in raised.value.remedy) == (True, True)


def test_podman_under_dockers_name_is_named(program):
    program.docker(version="podman version 4.3.1")

    with pytest.raises(Failure, match="leads to Podman"):
        program.engine("docker").check_host()


@pytest.mark.parametrize(
    ("info", "address", "uid", "expected"),
    [
        ({}, "unix:///run/docker.sock", 0, ("native", "plain", "1000:1000")),
        ({}, "unix:///run/docker.sock", 1234, ("native", "plain", "1234:99")),
        ({"SecurityOptions": ["name=rootless"]}, "unix:///run/user/d.sock", 1234, ("native", "shifted", "1000:1000")),
        ({"OperatingSystem": "Docker Desktop"}, "unix:///d.sock", 501, ("vm", "plain", "1000:1000")),
        ({"KernelVersion": "6.8-colima"}, "tcp://127.0.0.1:2375", 501, ("vm", "plain", "1000:1000")),
        ({}, "ssh://me@server.example", 1234, ("remote", "plain", "1000:1000")),
    ],
)
def test_the_settings_say_where_docker_is_and_who_the_agent_is(program, monkeypatch, info, address, uid, expected):
    program.docker(info, address)
    monkeypatch.setattr(os, "getuid", lambda: uid)
    monkeypatch.setattr(os, "getgid", lambda: 99)

    stored = program.engine("docker").resolve_settings({})

    assert (stored["where"], stored["ids"], stored["user"], stored["DOCKER_CONTEXT"]) == (*expected, "work")
    engine = engines.get("docker", program.folder, EngineConfig(stored))
    assert bool(engine.explain_no_shares()) == (stored["where"] == "remote")
    assert bool(engine.explain_no_loopback()) == (stored["where"] == "remote" or stored["ids"] == "shifted")


def open_docker(program, info):
    program.docker(info)
    settings = program.engine("docker").resolve_settings({})
    return engines.get("docker", program.folder, EngineConfig(settings, "image")), EngineProfile.from_settings(settings)


def test_the_snap_gets_no_option_that_apparmor_refuses_and_still_no_new_privileges(program):
    engine, profile = open_docker(program, {"DockerRootDir": "/var/snap/docker/common/var-lib-docker"})
    run_args = RunArgs(DOCKER, profile, "portside-1", "image")

    for arguments in (run_args.for_agent({}), run_args.for_proxy(), run_args.for_ephemeral(["true"], home=True)):
        assert not {"--init", "--security-opt=no-new-privileges"} & set(arguments)
        assert {"--cap-drop=ALL", "--read-only"} <= set(arguments)
        assert "--entrypoint=/usr/bin/setpriv image --no-new-privs /" in " ".join(arguments).replace(" true", " /")
    status = subprocess.check_output(wrap_command(profile, ["/bin/cat", "/proc/self/status"]), text=True)
    assert "NoNewPrivs:\t1" in status
    assert "snap" in engine.explain_unshareable(SharedFolder(Path("/srv"), False), [])
    assert "snap" not in engine.explain_unshareable(SharedFolder(Path.home().resolve() / "notes", False), [])
    assert "snap" in EngineCli(DOCKER, {}).explain_error("exec /sbin/docker-init: operation not permitted").remedy

    program.answers("docker", {"container inspect": [inspected("agent", engine._owner)], "exec": ""})
    with engine.open_exec("portside-1", "agent", ["id"]) as stream:
        stream.recv(1)
    assert program.calls()[-1] == "exec --interactive id-agent /usr/bin/setpriv --no-new-privs id"


def test_under_userns_remap_the_proxy_is_not_put_on_the_hosts_network(program):
    engine, profile = open_docker(program, {"SecurityOptions": ["name=seccomp,profile=default", "name=userns"]})
    proxy = RunArgs(DOCKER, profile, "portside-1", "image").for_proxy()

    assert "--network=host" not in proxy
    assert "--add-host=host.docker.internal:host-gateway" in proxy
    assert engine.explain_no_loopback() == "userns-remap keeps containers from it"


@pytest.mark.parametrize(
    ("platform", "kernel", "env", "address", "remedy"),
    [
        ("darwin", "24.1", {}, "/Users/a/.colima/default/docker.sock", "colima start"),
        ("darwin", "24.1", {"DOCKER_HOST": "unix:///Users/a/.colima/docker.sock"}, "/a.sock", "colima start"),
        ("darwin", "24.1", {"DOCKER_CONTEXT": "orbstack"}, "/var/run/docker.sock", "Start OrbStack"),
        ("darwin", "24.1", {}, "/Users/a/.docker/run/docker.sock", "Start Docker Desktop."),
        ("darwin", "24.1", {}, "/var/run/docker.sock", "Docker Desktop, OrbStack"),
        ("linux", "6.6-microsoft-standard-WSL2", {}, "/var/run/docker.sock", "WSL integration"),
        ("linux", "6.8", {}, "/run/user/1000/docker.sock", "systemctl --user start docker"),
        ("linux", "6.8", {"DOCKER_HOST": "tcp://server:2375"}, "/a.sock", "listens at tcp://server:2375"),
    ],
)
def test_the_start_remedy_fits_how_docker_is_installed(program, monkeypatch, platform, kernel, env, address, remedy):
    program.docker()
    client = EngineCli(DOCKER, env)
    # The test's own folder may be named after its case.
    monkeypatch.setattr(client, "find_program", lambda: "/usr/local/bin/docker")
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(release=kernel))

    assert remedy in client.explain_error(DOWN.replace("/var/run/docker.sock", address)).remedy


def test_a_virtual_machine_that_is_too_small_is_refused(program):
    program.docker({"KernelVersion": "6.8-vm", "MemTotal": 1 << 30})
    stored = program.engine("docker").resolve_settings({"DOCKER_CONTEXT": "colima"})
    engine = engines.get("docker", program.folder, EngineConfig(stored))
    context = SimpleNamespace(services=SimpleNamespace(store=SimpleNamespace(home=program.folder)))

    require_resources(context, SimpleNamespace(name="Hermes", memory_mb=500), engine, "1")
    with pytest.raises(Failure, match="the virtual machine of Docker has 1024 MB") as raised:
        require_resources(context, SimpleNamespace(name="OpenClaw", memory_mb=1500), engine, "1")
    assert "colima start --memory" in raised.value.remedy


def test_another_shell_does_not_change_a_sandboxs_engine(program, monkeypatch):
    program.answers("podman", {"info": PODMAN_INFO})
    env = {"PORTSIDE_BASE_IMAGE": "base", "HTTPS_PROXY": "http://a:b@proxy"}
    stored = program.engine("podman").resolve_settings(env)
    monkeypatch.setenv("CONTAINER_HOST", "ssh://elsewhere")
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy")
    program.script("podman", '#!/bin/sh\necho "[$CONTAINER_HOST$HTTPS_PROXY]" >&2; exit 1\n')
    engine = engines.get("podman", program.folder / "moved", EngineConfig(stored))

    assert engine.resolve_settings(os.environ) == stored
    assert (stored["ids"], "proxy" in str(stored)) == ("kept", False)
    with pytest.raises(EngineUnreachable, match=r"\[\]"):
        engine.list_resources()


def test_an_address_with_a_password_is_not_stored(program):
    with pytest.raises(UsageError, match="password"):
        program.engine("podman").resolve_settings({"CONTAINER_HOST": "ssh://me:hunter2@server.example/podman.sock"})
