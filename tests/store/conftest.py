import pytest

from portside.store import Store
from tests.support.harness.state import draft


@pytest.fixture
def store(user):
    store = Store(user.state)
    store.collect_garbage(store.save(draft("ada"), []))
    return store
