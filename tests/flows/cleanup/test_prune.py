"""`agents prune` on the cache. tests/contract has its part for images."""

import fcntl
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from portside import agents
from portside.agents.cache import AgentCache
from portside.agents.cache_modes import USERS_FOLDER
from portside.domain.sandbox import Snapshot
from portside.errors import Failure
from portside.flows.cleanup import cache as cleanup
from portside.flows.cleanup.in_use import StateFolder
from portside.flows.cleanup.trees import SpaceCounter
from portside.flows.core import cache_users
from portside.flows.core.context import Context
from portside.services import Services
from portside.store import Store
from tests.support.harness.packages import list_sets, make_cache
from tests.support.harness.state import draft
from tests.support.harness.user import CACHE, User, refuse_shared_cache
from tests.support.harness.world import OWNER
from tests.support.standins.conda_forge import CondaForge
from tests.support.standins.service import wait_for


def install(cache, *names):
    for name in names:
        (cache / name).mkdir(parents=True)
        (cache / name / "file").write_bytes(bytes(10_000))
        (cache / f".{name}.lock").touch()


def names(report):
    return [each["name"] for each in report["removed"]]


def disk_usage(folder):
    return int(subprocess.check_output(["du", "-sB1", folder]).split()[0])


@pytest.mark.parametrize("command", [["uninstall", "--yes"], ["--verbose", "agents", "prune"]])
def test_no_test_can_delete_from_the_shared_cache(tmp_path, command):
    (tmp_path / "link").symlink_to(CACHE)
    for shared in (CACHE, CACHE.parent, tmp_path / "link"):
        with pytest.raises(AssertionError, match="of the test's own"):
            refuse_shared_cache(command, {"PORTSIDE_CACHE": str(shared)})


def test_links_and_the_users_files_stay(tmp_path, cache):
    install(cache, "openclaw-1.0", "node-20.1", "notes")
    install(outside := tmp_path / "outside", "hermes-0.1")
    (cache / "hermes-0.1").symlink_to(outside / "hermes-0.1")
    (cache / ".hermes-0.1.lock").touch()
    (cache / "node-20.1/link").symlink_to(outside)
    (cache / "hermes-0.2").mkdir()
    (cache / ".node-20.1.partial-killed").mkdir()
    user = User(tmp_path)
    planned = user.json("agents", "prune", "--dry-run", PORTSIDE_CACHE=cache)
    assert names(planned) == ["node-20.1", "openclaw-1.0", "unfinished installs"]

    before = disk_usage(cache)
    assert user.json("agents", "prune", PORTSIDE_CACHE=cache) == planned
    assert planned["bytes"] == before - disk_usage(cache)
    assert sorted(path.name for path in cache.glob("[a-z]*")) == ["hermes-0.1", "hermes-0.2", "notes"]
    assert (outside / "hermes-0.1/file").exists() and not list(cache.glob(".node*"))


def test_a_file_with_several_names_is_counted_with_its_last(tmp_path):
    (tmp_path / "first").write_bytes(os.urandom(8192))
    (tmp_path / "second").hardlink_to(tmp_path / "first")
    counter = SpaceCounter()
    assert [counter.add([tmp_path / name]) for name in ("first", "second")] == [0, 8192]


@pytest.mark.parametrize("agent_id", ["openclaw", "hermes"])
def test_a_real_agent_keeps_its_runtime_and_the_versions_of_its_snapshots(tmp_path, cache, agent_id):
    agent = agents.get(agent_id)

    def folders(version):
        return {path.relative_to(cache).parts[0] for path in agent.get_mounts(cache, version, ()).values()}

    install(cache, *folders("1.1") | folders("1.2") | folders("1.3"))
    sandbox = replace(draft("ada"), agent=agent_id).with_record(
        agent_version="1.3", snapshots=(Snapshot(1, "1.2", ""),)
    )
    kept = cleanup.list_needed(cache, [StateFolder(Services(Store(tmp_path / "state")), (sandbox,))])
    unused = {each.name for each in cleanup.find_unused(cache, kept)}
    assert unused == folders("1.1") - folders("1.3") != set()


def test_what_a_process_or_another_state_folder_uses_stays(world, user, cache, tmp_path):
    other = User(tmp_path / "other", user.secrets)
    other.environment["PORTSIDE_CACHE"] = str(cache)
    other.run(*world.onboarding("bob", "--no-verify", "--no-start"), **world.answers())
    other.run("agents", "install", "tiny")
    install(cache, "tiny-0.1", "tiny-0.2", "tiny-0.3")
    with subprocess.Popen([sys.executable, "-c", "input()", cache / "tiny-0.1/file"], stdin=subprocess.PIPE) as running:
        with AgentCache(cache).lock("tiny-0.2", "Tiny"):
            assert names(user.json("agents", "prune")) == ["tiny-0.3"]
        running.communicate(b"\n")

    database = (other.state / "portside.db").read_bytes()
    (other.state / "portside.db").write_bytes(b"damaged" * 1000)
    assert "what it needs is unknown" in user.run("agents", "prune", code=1).err
    (other.state / "portside.db").write_bytes(database)
    other.run("destroy", "bob", "--yes")
    assert names(user.json("agents", "prune")) == ["tiny-0.1", "tiny-0.2", "tiny-1.0"]


def test_no_install_goes_ahead_beside_a_prune_that_never_ends(cache, monkeypatch):
    context = Context(SimpleNamespace(cache=cache), SimpleNamespace(say=print), {})
    (cache / USERS_FOLDER).mkdir(parents=True, exist_ok=True)
    monkeypatch.setattr(cache_users, "_TIMEOUT", 0.01)
    with (cache / USERS_FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(Failure, match="still pruning the cache"):
            cache_users.join(context)


def test_a_prune_waits_for_a_rebuild_that_has_installed_and_not_yet_committed(world, user, cache):
    world.onboard()
    rebuild = user.spawn("rebuild", "ada", "--agent-version", "2")
    wait_for((cache / "tiny-2").is_dir)
    assert names(user.json("agents", "prune")) == []
    user.finish(rebuild)
    assert world.bot.ask(OWNER, "hello", expect="hello").startswith("tiny 2")


@pytest.mark.prepared
@pytest.mark.long_only
def test_the_package_set_in_use_stays_with_its_part_of_the_store(world, user, cache):
    world.internet.mount(CondaForge())
    make_cache(cache)
    world.onboard()
    user.run("packages", "add", "ada", "datamash", "tree")
    user.run("packages", "remove", "ada", "tree")
    assert len(list_sets(cache)) == 2 and list(cache.glob("conda-store/packages/tree-*"))

    before = disk_usage(cache)
    assert user.json("agents", "prune")["bytes"] == before - disk_usage(cache)
    assert len(list_sets(cache)) == 1 and not list(cache.glob("conda-store/packages/tree-*"))
    assert list(cache.glob("conda-store/packages/datamash-*"))
    assert user.inside("ada", "printf '20\\n22\\n' | datamash sum 1") == "42\n"
