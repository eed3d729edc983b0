from types import SimpleNamespace

import pytest

from portside.channels import polling
from portside.errors import Unreachable
from tests.support.channels.screen import Screen


def test_an_outage_is_raised_when_a_pause_overruns_the_deadline(monkeypatch):
    pauses = []
    monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=lambda: 60 * len(pauses), sleep=pauses.append))

    def fetch():
        raise Unreachable("The provider is not answering.", "Try again later.")

    with pytest.raises(Unreachable):
        list(polling.Poller(Screen(), timeout=30).poll(fetch))
    assert len(pauses) == 1
