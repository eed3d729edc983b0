import pytest

from tests import fuzz


@pytest.mark.parametrize("name", fuzz.NAMES)
def test_a_target_takes_its_seeds(name):
    target = fuzz.target(name)
    assert target.SEEDS
    for seed in target.SEEDS:
        target.feed(seed)
