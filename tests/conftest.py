import os
import sys

import pytest
from hypothesis import settings

from tests.support.harness.synapse import Synapse
from tests.support.harness.user import ENGINE, no_other_engines
from tests.support.harness.world import World

LONG_SECONDS = 3600
# A test gets the marker if it uses a fixture of this name, directly or through another, as `user` uses `world`.
MARKER_BY_FIXTURE = {"world": "sandbox", "synapse": "prepared", "ollama": "prepared"}
NOT_QUICK = {"agent", "image", "prepared", "registry", "root", "sandbox"}

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Run only the tests marked `long`, at their full size.")
    parser.addoption("--quick", action="store_true", help="Run only the tests that need no sandbox and no download.")


def pytest_configure(config):
    if config.getoption("--quick"):
        sys.addaudithook(_refuse_sandboxes)


def _refuse_sandboxes(event, details):
    """Fail a quick test that starts bubblewrap, since it would pass here and fail on a machine that has none."""
    if event == "subprocess.Popen" and {"bwrap", "unshare"} & {os.fsdecode(word).split("/")[-1] for word in details[1]}:
        pytest.fail("This test starts a sandbox, so it needs @pytest.mark.sandbox.")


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


@pytest.fixture(scope="module")
def synapse(tmp_path_factory):
    with Synapse(tmp_path_factory.mktemp("synapse")) as server:
        yield server


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One real agent at a time, and those first, since they take longest."""
    for item in items:
        for fixture in MARKER_BY_FIXTURE.keys() & item.fixturenames:
            item.add_marker(MARKER_BY_FIXTURE[fixture])
    if config.getoption("--quick"):
        _keep(config, items, lambda item: NOT_QUICK.isdisjoint(marker.name for marker in item.iter_markers()))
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
            # Real agents have races of their own, so these tests alone get a second try.
            item.add_marker(pytest.mark.flaky(reruns=1))
        elif _shares_sandbox(item):
            item.add_marker(pytest.mark.xdist_group(item.path.relative_to(config.rootpath).as_posix()))
    items.sort(key=lambda item: not item.get_closest_marker("agent"))


def _shares_sandbox(item):
    """Return True if the test's module has one sandbox for all its tests, which then run in order on one worker."""
    definitions = item._fixtureinfo.name2fixturedefs
    return any(definitions[name][-1].scope == "module" for name in ("world", "stage") if name in definitions)


def _keep(config, items, wanted):
    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
