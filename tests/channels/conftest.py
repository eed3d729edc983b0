import pytest

from portside.net.client import Http
from portside.net.proxy_settings import ProxySettings


@pytest.fixture
def http(world):
    return Http(ProxySettings(world.internet.proxy_url, ca_pem=world.internet.ca_file.read_text()))
