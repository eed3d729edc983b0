import pytest

from portside.store import Store
from tests.harness.state import draft


@pytest.fixture
def store(user):
    store = Store(user.state)
    store.tidy(store.save(draft("ada"), []))
    return store
