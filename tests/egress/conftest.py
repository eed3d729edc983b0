import pytest

from tests.support.egress.rig import Rig


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.close()
    assert not [line for line in rig.log if "real-secret" in line]
    assert not rig.proxy or "real-secret" not in repr(rig.proxy.list_events())
