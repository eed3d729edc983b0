import pytest
from hypothesis import settings

from tests.harness.user import ENGINE, no_other_engines
from tests.harness.world import World

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PORTSIDE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PORTSIDE_CACHE", str(tmp_path / "cache"))
    for name, address in no_other_engines(tmp_path).items():
        monkeypatch.setenv(name, address)


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as world:
        yield world


@pytest.fixture
def user(world):
    return world.user


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One real agent at a time, and those first, since they take longest."""
    if ENGINE == "bubblewrap":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("image")])
        items[:] = [item for item in items if not item.get_closest_marker("image")]
    for item in items:
        if item.get_closest_marker("agent"):
            item.add_marker(pytest.mark.xdist_group("agent"))
    items.sort(key=lambda item: not item.get_closest_marker("agent"))
