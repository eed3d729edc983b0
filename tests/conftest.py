import pytest
from hypothesis import settings

from tests.harness.user import ENGINE, no_other_engines
from tests.harness.world import World

LONG_SECONDS = 3600

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Run only the tests marked `long`, at their full size.")


@pytest.fixture
def long(request):
    """Whether a test marked `long` runs at its full size. An ordinary run has a short form of it."""
    return request.config.getoption("--long")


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
        _keep(config, items, lambda item: not item.get_closest_marker("image"))
    if config.getoption("--long"):
        _keep(config, items, lambda item: item.get_closest_marker("long") or item.get_closest_marker("long_only"))
    else:
        _keep(config, items, lambda item: not item.get_closest_marker("long_only"))
    for item in items:
        if config.getoption("--long"):
            item.add_marker(pytest.mark.timeout(LONG_SECONDS), append=False)
        if item.get_closest_marker("agent"):
            item.add_marker(pytest.mark.xdist_group("agent"))
    items.sort(key=lambda item: not item.get_closest_marker("agent"))


def _keep(config, items, wanted):
    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
