import time

import pytest

from portside.domain.events import ProxyEvent
from portside.supervisor.client.observe import find_last_event


def event(kind, age, status=0):
    return ProxyEvent(kind, "slack.com", 443, "slack", status, "", 1, time.time() - age)


@pytest.mark.parametrize(
    ("later", "telling"),
    [(("unreachable", 5), "unreachable"), (("unreachable", 600), "reply"), (("tls", 600), "tls")],
)
def test_an_old_blip_does_not_outweigh_an_older_success(later, telling):
    assert find_last_event([event("reply", 3600, 200), event(*later)], "slack").kind == telling
