import time

import pytest

from portside.supervisor.client.observe import find_last_event


def sighting(kind, age, status=0):
    return {"kind": kind, "owner": "slack", "status": status, "last_seen": time.time() - age}


@pytest.mark.parametrize(
    ("later", "telling"),
    [(("unreachable", 5), "unreachable"), (("unreachable", 600), "reply"), (("tls", 600), "tls")],
)
def test_an_old_blip_does_not_outweigh_an_older_success(later, telling):
    assert find_last_event([sighting("reply", 3600, 200), sighting(*later)], "slack")["kind"] == telling
