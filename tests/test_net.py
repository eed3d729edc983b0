import pytest

from portside.errors import TlsFailure, Unreachable
from portside.net import Http, Uplink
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
