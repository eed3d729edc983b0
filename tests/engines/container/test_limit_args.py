"""The limits that each kind of Podman or Docker is asked for, and what is then said of them."""

import threading
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from portside.domain.limits import GIB, ResourceLimits, resolve_limits
from portside.engines.base import LimitState
from portside.engines.container import host, inventory, limits, memory_watch
from portside.engines.container.cli import EngineCli
from portside.engines.container.flavors import PODMAN
from portside.engines.guest import cgroup
from portside.engines.guest_limits import GuestLimits
from portside.spec import LaunchSpec
from tests.support.engines.container_cli import NATIVE, PODMAN_INFO, inspected
from tests.support.standins.service import wait_for

ALL = host.EngineInfo(cpus=2, controllers=frozenset({"memory", "cpus", "processes"}))


def launch(**chosen):
    return LaunchSpec(("agent",), {}, {}, {}, memory_mb=1500, limits=resolve_limits(ResourceLimits(**chosen), 1500))


def podman_info(**changes):
    return PODMAN_INFO | {"host": PODMAN_INFO["host"] | changes}


@pytest.mark.parametrize(
    ("version", "controllers", "kernel", "flags"),
    [
        ("v2", ["cpu", "memory", "pids"], "6.1.0", ["--memory", "--cpus", "--pids-limit"]),
        ("v2", ["memory", "pids"], "6.1.0", ["--memory", "--pids-limit"]),
        ("v1", ["cpu", "memory", "pids"], "6.1.0", ["--label", "--ulimit"]),
        ("v1", [], "5.10.0-28-amd64", ["--label"]),
    ],
)
def test_rootless_podman_is_asked_only_for_what_it_can_enforce(program, version, controllers, kernel, flags):
    program.answers(
        "podman", {"info": podman_info(cgroupVersion=version, cgroupControllers=controllers, kernel=kernel)}
    )
    info, profile = host.read_info(EngineCli(PODMAN, {})), replace(NATIVE, id_mapping="kept", rootless=True)

    arguments = limits.build_args(launch(cpus=1, processes=100), info, profile)

    assert [each.partition("=")[0] for each in arguments] == ["--tmpfs", "--tmpfs", *flags]


def test_a_default_is_fitted_to_a_small_machine_and_the_users_memory_is_not():
    small = replace(ALL, memory_mb=4096)
    assert f"--memory={3 * GIB}" in limits.build_args(launch(), small, NATIVE)
    chosen = limits.build_args(launch(memory_bytes=8 * GIB, cpus=16), small, NATIVE)
    assert {f"--memory={8 * GIB}", f"--memory-swap={8 * GIB}", "--cpus=2.00"} <= set(chosen)


def test_an_engine_that_refuses_its_own_controllers_still_starts_the_agent(program, monkeypatch):
    refusal = ("", "Error: crun: opening file `memory.max` for writing: Permission denied", 126)
    info = podman_info(cgroupVersion="v2", cgroupControllers=["memory"])
    program.answers("podman", {"run'*'--memory": refusal, "info": info, "": ""})
    engine = program.engine("podman", placed=True)
    monkeypatch.setattr(engine, "push_files", lambda *_: None)

    engine.ensure_agent("portside-1", launch())

    assert ["--memory" in call for call in program.calls() if call.startswith("run ")] == [True, False]


@pytest.mark.parametrize(("in_force", "by"), [({"memory": GIB}, "cgroup"), ({"memory": 8 * GIB}, "none"), ({}, "none")])
def test_a_limit_that_was_accepted_counts_only_if_the_kernel_has_it(in_force, by):
    states = limits.describe({"Memory": GIB}, GuestLimits(in_force, {}, -1), ALL, "Podman")
    assert (states["memory"].enforced_by, bool(states["memory"].note)) == (by, by == "none")
    assert states["cpus"] == LimitState("none")


@pytest.mark.parametrize(("logs", "expected"), [(cgroup.OUT_OF_MEMORY, True), ("a line of the agent's", False)])
def test_a_kill_is_put_down_to_memory_only_if_the_guest_saw_that(program, logs, expected):
    agent = inspected("agent") | {"RestartCount": 1}
    program.answers("docker", {"container inspect": [agent, inspected("proxy")], "events": "137", "logs": logs})
    assert program.engine("docker", placed=True).get_status("portside-1").out_of_memory == expected


def test_a_kill_for_memory_is_known_while_podman_prepares_the_next_start(program):
    state = {"Status": "initialized", "FinishedAt": datetime.now(UTC).isoformat()}
    containers = [inspected("agent") | {"RestartCount": 1, "State": state}, inspected("proxy")]
    program.answers("podman", {"container inspect": containers, "events": "137", "logs": cgroup.OUT_OF_MEMORY})
    status = program.engine("podman", placed=True).get_status("portside-1")
    assert (status.agent, status.restarts, status.out_of_memory) == ("starting", 1, True)


def test_the_engine_of_a_new_image_takes_over_the_watch_on_memory(program, monkeypatch):
    """An earlier engine's watch would kill the agent, and the supervisor could not say why it ended."""
    program.answers("podman", {"info": podman_info(cgroupVersion="v1", cgroupControllers=[]), "": ""})
    waiting = inventory.Container("id", "agent", {inventory.WATCHED_MEMORY: str(GIB)}, "created", 0, 0, "", 0)

    def list_watches():
        return [each for each in threading.enumerate() if isinstance(each, memory_watch.MemoryWatch)]

    earlier = set(list_watches())
    for _ in range(2):
        engine = program.engine("podman", placed=True)
        monkeypatch.setattr(engine, "push_files", lambda *_: None)
        monkeypatch.setattr(engine, "_find_agent", lambda _: waiting)
        engine.ensure_agent("portside-1", launch())
    try:
        wait_for(lambda: len(set(list_watches()) - earlier) == 1, 5, "one watch")
    finally:
        for watch in list_watches():
            watch.cancel()


def test_the_guest_reads_version_2_of_cgroups(tmp_path):
    files = {
        "memory.max": "1048576",
        "cpu.max": "50000 100000",
        "pids.max": "max",
        "memory.events": "oom 3\noom_kill 2",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroup.read_limits(tmp_path) == {"memory": 1048576, "cpus": 0.5, "processes": None}
    assert cgroup.count_oom_kills(tmp_path) == 2
