import pytest

from tests.support.harness.world import World


@pytest.fixture
def world(tmp_path):
    """A world with a cache of its own, since these tests delete from it."""
    with World(tmp_path) as world:
        world.user.environment["PORTSIDE_CACHE"] = str(tmp_path / "cache")
        yield world


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"
