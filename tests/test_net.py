import time
from email.utils import formatdate

import pytest
from aiohttp import web

from portside.errors import TlsFailure, Unreachable
from portside.net import Http, Reply, Uplink
from tests.standins.internet import Internet, Page

URL = "https://docs.example/token-in-the-path"


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "docs.example", False),
        ("", "localhost", True),
        ("*", "docs.example", True),
        ("other, .EXAMPLE", "docs.example", True),
        ("*.example", "docs.example", True),
        ("cs.example", "docs.example", False),
        ("docs.example:443", "docs.example", True),
        ("docs.example:80", "docs.example", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("[fd00::1]:443", "fd00::1", True),
    ],
)
def test_no_proxy(no_proxy, host, direct):
    assert Uplink("http://proxy", no_proxy).proxy_for(host, 443) == (None if direct else "http://proxy")


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [("blocked", Unreachable, "blocked"), ("hang", Unreachable, "timed out"), ("untrusted", TlsFailure, "TLS")],
)
def test_each_failure_has_its_own_words_and_quotes_no_secret(tmp_path, fault, kind, words):
    with Internet(tmp_path, password="p@ss/word") as internet:
        internet.mount(Page("docs.example", "a page"))
        http = Http(Uplink(internet.proxy_url, ca_pem=internet.ca_file.read_text()))
        assert http.request("GET", URL).body == b"a page"
        internet.fault("docs.example", fault)
        with pytest.raises(kind, match=words) as caught:
            http.request("GET", URL, timeout=1 if fault == "hang" else None)
    assert not any(secret in caught.value.message + caught.value.remedy for secret in ("token-in", "p@ss", "p%40ss"))


@pytest.mark.parametrize("given", ["", "soon", "-1", "nan", "inf", "Tue, 25 Dec 2001 11:00:00 GMT", "1 Jan 99999 0:0"])
def test_a_wait_that_is_past_or_malformed_becomes_the_usual_one(given):
    assert Reply(429, {"Retry-After": given}, b"").unexpected("It").retry_after == 5


def test_a_long_wait_is_told_in_seconds_or_as_a_date():
    for given in ("1790", formatdate(time.time() + 1790, usegmt=True)):
        assert Reply(429, {"Retry-After": given}, b"").unexpected("It").remedy == "Wait 30 minutes, then try again."


@pytest.mark.parametrize("host", ["a..example", f"{'a' * 70}.example"], ids=["empty label", "long label"])
def test_a_name_that_cannot_be_looked_up_is_not_found(host):
    with pytest.raises(Unreachable, match="name was not found"):
        Http().request("GET", f"https://{host}/")


def test_a_socket_follows_no_redirect(tmp_path):
    class Moved(Page):
        async def handle(self, request):
            return web.Response(status=302, headers={"Location": self.text})

    with Internet(tmp_path) as internet:
        internet.mount(Moved("docs.example", "https://elsewhere.example/"))
        http = Http(Uplink(internet.proxy_url, ca_pem=internet.ca_file.read_text()))
        with pytest.raises(Unreachable, match="redirected"), http.socket("wss://docs.example/"):
            pass
        assert internet.asked == ["docs.example:443"]
