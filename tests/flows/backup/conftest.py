import pytest

from tests.flows.backup.homes import home_of
from tests.support.harness.user import PLUGINS


@pytest.fixture
def home(world, user, monkeypatch):
    """The home of an unbuilt sandbox, for tests that run commands in this process."""
    world.save_only()
    monkeypatch.syspath_prepend(PLUGINS)
    monkeypatch.chdir(user.folder)
    home_of(user).mkdir(parents=True)
    return home_of(user)
