import errno
import ssl
import subprocess
import sys
import time
from email.utils import formatdate
from functools import cache

import pytest
import trustme
from aiohttp import web

from portside.egress.upstream import build_proxy_error
from portside.errors import TlsFailure, Unreachable
from portside.net import proxy_settings
from portside.net.client import Http, Reply
from portside.net.failures import explain
from portside.net.proxy_settings import ProxySettings, read_system_cas
from tests.support.standins.internet import Internet, Page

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
        ("11.0.0.0/8", "11.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("[2600::1]:443", "2600::1", True),
        *[("", host, True) for host in ("192.168.1.20", "100.64.0.7", "fd00::1", "nas", "nas.local", "nas.lan")],
        ("", "llm.corp", False),
        ("!10.0.0.0/8", "10.1.2.3", False),
        ("*, !nas", "nas", False),
    ],
)
def test_no_proxy_and_the_lan_decide_which_hosts_are_reached_directly(no_proxy, host, direct):
    assert ProxySettings("http://proxy", no_proxy).find_route(host, 443).proxy == ("" if direct else "http://proxy")


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [("blocked", Unreachable, "blocked"), ("hang", Unreachable, "timed out"), ("untrusted", TlsFailure, "TLS")],
)
def test_each_failure_has_its_own_message_and_quotes_no_secret(tmp_path, fault, kind, words):
    with Internet(tmp_path, password="p@ss/word") as internet:
        internet.mount(Page("docs.example", "a page"))
        http = Http(ProxySettings(internet.proxy_url, ca_pem=internet.ca_file.read_text()))
        assert http.request("GET", URL).body == b"a page"
        internet.fault("docs.example", fault)
        with pytest.raises(kind, match=words) as caught:
            http.request("GET", URL, timeout=1 if fault == "hang" else None)
    assert not any(secret in caught.value.message + caught.value.remedy for secret in ("token-in", "p@ss", "p%40ss"))


@pytest.mark.parametrize("given", ["", "soon", "-1", "nan", "inf", "Tue, 25 Dec 2001 11:00:00 GMT", "1 Jan 99999 0:0"])
def test_a_past_or_malformed_retry_after_becomes_the_default(given):
    assert Reply(429, {"Retry-After": given}, b"").to_failure("It").retry_after == 5


def test_retry_after_may_be_seconds_or_a_date():
    for given in ("1790", formatdate(time.time() + 1790, usegmt=True)):
        assert Reply(429, {"Retry-After": given}, b"").to_failure("It").remedy == "Wait 30 minutes, then try again."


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
        http = Http(ProxySettings(internet.proxy_url, ca_pem=internet.ca_file.read_text()))
        with pytest.raises(Unreachable, match="redirected"), http.open_websocket("wss://docs.example/"):
            pass
        assert internet.asked == ["docs.example:443"]


@pytest.mark.parametrize(
    ("proxy", "host", "error", "remedy"),
    [
        ("", "127.0.0.1", ConnectionRefusedError(errno.ECONNREFUSED, ""), "running on port 8123"),
        ("", "192.168.1.20", TimeoutError(), "listens for other machines on port 8123"),
        ("http://proxy", "192.168.1.20", TimeoutError(), "add '!192.168.1.20' to NO_PROXY"),
        ("http://proxy", "llm.corp", TimeoutError(), "add llm.corp to NO_PROXY"),
        ("http://proxy", "llm.corp", build_proxy_error(403), "add llm.corp to NO_PROXY"),
        ("http://proxy", "llm.corp", build_proxy_error(503), "add llm.corp to NO_PROXY"),
        ("http://proxy", "llm.corp", build_proxy_error(407), "user and password"),
        ("http://proxy", "exempt.example", TimeoutError(), "take it out of NO_PROXY"),
        ("", "127.0.0.1", ssl.SSLError(), "begin its URL with http://"),
    ],
)
def test_a_failure_names_host_and_port_and_a_remedy_that_fits(proxy, host, error, remedy):
    failure = explain(ProxySettings(proxy, "exempt.example").find_route(host, 8123), error)
    assert f"{host}:8123" in failure.message
    assert remedy in failure.remedy and "set HTTPS_PROXY" not in failure.remedy


def test_roots_come_from_the_bundle_or_else_the_folder(tmp_path, monkeypatch):
    first, second = (trustme.CA().cert_pem.bytes().decode() for _ in range(2))
    bundle, folder, company = tmp_path / "cert.pem", tmp_path / "certs", tmp_path / "company.pem"
    paths = ssl.DefaultVerifyPaths(str(company), str(folder), "SSL_CERT_FILE", str(bundle), "SSL_CERT_DIR", str(folder))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    company.write_text(second)
    folder.mkdir()
    assert read_system_cas() == ""
    for name in ("root.pem", "0a1b2c3d.0"):
        (folder / name).write_text(first)
    assert read_system_cas() == first
    bundle.write_text(second + first)
    assert read_system_cas() == second + first


@pytest.mark.parametrize(("listed", "parsed"), [("ours other", 0), ("other", 2), ("", 2)])
def test_a_root_is_trusted_however_many_the_hashed_folder_lists(tmp_path, monkeypatch, listed, parsed):
    bundle, folder = tmp_path / "cert.pem", tmp_path / "certs"
    paths = ssl.DefaultVerifyPaths(None, None, "SSL_CERT_FILE", str(bundle), "SSL_CERT_DIR", str(folder))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr(proxy_settings, "_build_tls_context", cache(proxy_settings._build_tls_context.__wrapped__))
    with Internet(tmp_path) as internet:
        roots = {"ours": internet.ca_file.read_text(), "other": trustme.CA().cert_pem.bytes().decode()}
        bundle.write_text("".join(roots.values()))
        folder.mkdir()
        for name in listed.split():
            (folder / f"{name}.pem").write_text(roots[name])
        subprocess.run(["openssl", "rehash", folder], check=True)
        settings = ProxySettings(internet.proxy_url)
        assert len(settings.get_tls_context().get_ca_certs()) == parsed
        internet.mount(Page("docs.example", "a page"))
        assert Http(settings).request("GET", URL).body == b"a page"


def test_the_proxy_settings_and_the_policy_load_no_slow_library():
    code = "import sys, portside.net.proxy_settings, portside.egress.policy; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "asyncio", "cryptography", "ssl"} & set(loaded)
