"""Podman's and Docker's command lines, and the reading of their answers. tests/contract runs the real engines."""

import csv
import os
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from portside.engines.base import InstanceStatus, LogLine
from portside.engines.container import instance_status, shares
from portside.engines.container.args import RunArgs
from portside.engines.container.attached import AttachedProcess
from portside.engines.container.cli import EngineCli
from portside.engines.container.flavors import BY_ID, DOCKER, PODMAN
from portside.engines.container.inventory import Container
from portside.engines.log_parsing import parse_lines
from portside.errors import EngineUnreachable, Failure
from portside.spec import SharedFolder
from tests.support.engines.container_cli import DOWN, NATIVE, inspected

both = pytest.mark.parametrize("flavor", BY_ID.values(), ids=list(BY_ID))


def mounts(arguments):
    rows = csv.reader(each.removeprefix("--mount=") for each in arguments if each.startswith("--mount="))
    return {row[1].removeprefix("source="): row[2:] for row in rows}


@both
def test_every_container_is_confined_and_only_the_proxy_has_a_network_or_the_secrets(flavor):
    run_args = RunArgs(flavor, NATIVE, "portside-1", "image")
    agent, proxy, ephemeral = run_args.for_agent({}), run_args.for_proxy(), run_args.for_ephemeral(["true"], home=True)

    confined = {"--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only", "--init", "--user=1000:1000"}
    unproxied = {"--http-proxy=false"} if flavor is PODMAN else {"--env=HTTPS_PROXY", "--env=http_proxy"}
    for arguments in (agent, proxy, ephemeral):
        assert confined | unproxied <= set(arguments[: arguments.index("image")])
    assert ["--network=none" in each for each in (agent, proxy, ephemeral)] == [True, False, True]
    assert ["portside-1-private" in mounts(each) for each in (agent, proxy, ephemeral)] == [False, True, False]
    assert [name for name, options in mounts(agent).items() if "ro=true" not in options] == ["portside-1-home"]
    assert "portside-1-home" not in mounts(proxy)
    assert {"--rm", "--log-driver=none"} <= set(ephemeral)
    assert f"--restart={'always' if flavor is PODMAN else 'unless-stopped'}" in set(agent) & set(proxy)


@pytest.mark.parametrize(
    ("flavor", "where", "rootless", "name"),
    [
        (PODMAN, "native", True, None),
        (DOCKER, "native", False, None),
        (DOCKER, "native", True, "host.docker.internal"),
        (DOCKER, "vm", False, "host.docker.internal"),
        (PODMAN, "vm", True, "host.containers.internal"),
        (DOCKER, "remote", False, "host.docker.internal"),
    ],
)
def test_the_proxy_is_on_the_hosts_network_or_is_told_the_hosts_name(flavor, where, rootless, name):
    proxy = RunArgs(flavor, replace(NATIVE, location=where, rootless=rootless), "portside-1", "image").for_proxy()

    assert ("--network=host" in proxy) == (name is None)
    assert (proxy[-1] if "--loopback" in proxy else None) == name


def test_a_folders_name_adds_no_option_to_its_mount():
    name = '/srv/a,source=/,"b\nc'
    agent = RunArgs(DOCKER, NATIVE, "portside-1", "image").for_agent({"/shared/a,b": SharedFolder(Path(name), False)})

    assert mounts(agent)[name] == ["target=/shared/a,b", "ro=true"]


def test_a_share_that_would_not_work_or_could_be_swapped_is_refused(tmp_path):
    tmp_path.chmod(0o755)
    reading, writing = SharedFolder(tmp_path, False), SharedFolder(tmp_path, True)
    stranger = replace(NATIVE, user="4321:4321")

    assert shares.find_mount_error(stranger, reading, []) == ""
    assert "chown -R 4321" in shares.find_mount_error(stranger, writing, [])
    assert "cannot write" not in shares.find_mount_error(replace(NATIVE, user=f"{os.getuid()}:4321"), writing, [])
    assert shares.find_mount_error(replace(stranger, id_mapping="kept"), writing, [writing]) == ""
    assert "not yours" in shares.find_mount_error(replace(stranger, id_mapping="shifted"), writing, [])
    nested = SharedFolder(tmp_path / "in", False)
    assert "link" in shares.find_mount_error(replace(stranger, id_mapping="kept"), nested, [writing])


@both
def test_an_engine_that_is_missing_down_or_confused_never_reads_as_absent(program, flavor):
    engine = program.engine(flavor.program, placed=True)
    with pytest.raises(EngineUnreachable, match="not installed"):
        engine.get_status("portside-1")
    for stderr in (DOWN, "Error: database is locked"):
        program.answers(flavor.program, {"": ("[]", stderr, 1)})
        for ask in (engine.get_status, engine.stop, engine.destroy, engine.has_home, engine.connect_proxy_control):
            with pytest.raises(EngineUnreachable):
                ask("portside-1")


def test_an_engine_that_hangs_times_out(program):
    program.script("docker", "#!/bin/sh\nexec /bin/sleep 600\n")

    with pytest.raises(EngineUnreachable, match="no answer"):
        EngineCli(DOCKER, {}).try_run("ps", timeout=0.1)


def test_getting_the_status_takes_one_call(program):
    program.answers("docker", {"container inspect": [inspected("agent"), inspected("proxy")]})

    assert program.engine("docker", placed=True).get_status("portside-1") == InstanceStatus("running", True)
    assert len(program.calls()) == 1


@both
def test_what_has_our_name_and_not_our_label_is_never_touched(program, flavor):
    theirs = {"Name": "portside-1-home", "Labels": None}
    found = {"container inspect": [inspected("agent", "theirs")], "volume inspect": [theirs]}
    program.answers(flavor.program, {"ps": "id-agent", "volume ls": "portside-1-home", **found})
    engine = program.engine(flavor.program, placed=True)

    assert (engine.get_status("portside-1").agent, engine.list_resources()) == ("absent", [])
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

    result = instance_status.derive_status(agent, None, 1000)

    assert (result.agent, result.restarts, bool(result.reason)) == (expected, 2, expected == "stuck")


def test_log_lines_are_read_in_either_engines_time():
    printed = "1970-01-01T00:00:01.5Z old\n1970-01-01T01:00:02.250000001+01:00 a\rb\n1970-01-01T00:00:03Z \nWARN: own\n"

    assert list(parse_lines("agent", printed, 1.5)) == [LogLine(2.25, "agent", "a\rb"), LogLine(3, "agent", "")]


def test_a_stream_carries_bytes_both_ways_and_keeps_the_engines_stderr_apart(program):
    program.script("docker", "#!/bin/sh\necho warned >&2; /bin/cat; exit 3\n")
    attached = AttachedProcess(EngineCli(DOCKER, {}), [])

    attached.stream.sendall(bytes(range(256)))
    attached.stream.shutdown(socket.SHUT_WR)

    with attached.stream.makefile("rb") as answer:
        assert answer.read() == bytes(range(256))
    assert attached.finish() == (3, "warned\n")
