"""`agents prune` and `uninstall`, in a world with a cache of its own and no other sandbox on the engine."""

import pytest

from tests.support.contract.engine_world import EngineWorld, replies, version
from tests.support.harness.state import entry

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture
def world(shared, tmp_path):
    shared.clear()
    with shared.platform.sparing_images(), EngineWorld(tmp_path) as world:
        world.user.environment["PORTSIDE_CACHE"] = str(tmp_path / "cache")
        world.onboard()
        yield world


def test_a_rollback_works_after_a_prune_and_an_uninstall_leaves_nothing(world, user, platform, instance, tmp_path):
    first = entry(user).record.engine_config.image
    user.run("rebuild", "ada", "--agent-version", "7.2")
    kept = platform.images()
    user.run("rebuild", "ada", "--agent-version", "7.3-broken", code=1)
    unused, agents = platform.images() - kept, platform.agents(instance)
    assert unused or (tmp_path / "cache/tiny-7.3-broken").is_dir()

    assert user.json("agents", "prune")["bytes"] > 0
    assert not (unused & platform.images() or (tmp_path / "cache/tiny-7.3-broken").exists())
    assert user.json("agents", "prune")["removed"] == []
    assert platform.agents(instance) == agents and replies(world.bot)
    rollback = user.run("rollback", "ada", "--yes").text
    assert "Built the image" not in rollback and "Installed" not in rollback
    assert (version(world.bot), entry(user).record.engine_config.image) == ("1.0", first)

    platform.plant_storage(instance, orphan := "portside-0123456789ab")
    if platform.keeps_running:
        with platform.unreachable():
            assert "unfinished" in user.run("uninstall", "--yes", code=1).err
            assert user.json("agents", "prune", code=None if platform.is_cluster else 1)["removed"] == []
        assert entry(user) and platform.resources(instance) and not user.supervisors()

    user.run("uninstall", "--yes")
    assert (platform.resources(instance), platform.resources(orphan), platform.images()) == ([], [], set())
    assert not (user.processes() or user.state.exists() or (tmp_path / "cache").exists())
    assert "no sandbox, state or cache" in user.run("uninstall", "--yes").out
