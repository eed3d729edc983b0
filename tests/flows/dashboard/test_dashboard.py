"""`dashboard`, in front of the tiny agent's web UI. The tests share one sandbox, in this order."""

import contextlib
import hashlib
import http.client
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from portside import agents
from portside.agents.web_ui import WebUiDisabled
from tests.support.harness.browser import UPGRADE, Browser, dashboard
from tests.support.harness.world import World
from tests.support.standins.service import wait_for

pytestmark = pytest.mark.xdist_group("dashboard")

CONVERSE = """new Promise((done) => {
  const socket = new WebSocket(`ws://${location.host}/socket`), heard = [];
  socket.onopen = () => ["héllo", new Uint8Array(3), "bye"].forEach((message) => socket.send(message));
  socket.onmessage = ({ data }) => heard.push(data.size ?? data);
  socket.onclose = ({ code, reason }) => done([...heard, code, reason]);
})"""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("dashboard")) as world:
        world.onboard()
        yield world


@pytest.fixture(scope="module")
def served(world):
    with dashboard(world.user) as served:
        yield served


@pytest.fixture
def neighbour():
    """Another program on the host's loopback. It notes the cookies of each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.cookies.append(self.headers["Cookie"])
            self.send_error(404, "next door")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.cookies = []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_a_server_that_does_not_start_is_quoted(user):
    user.inside("ada", "touch ~/spoiled")
    assert "did not start. the UI's files are spoiled" in user.run("dashboard", "ada", code=1).err
    user.inside("ada", "rm ~/spoiled")


def test_every_request_needs_the_token(served):
    cookie = served.cookie()
    for path, headers in (("/", {}), ("/assets/app.js", {}), ("/socket", UPGRADE)):
        for wrong in ({}, {"Cookie": cookie[:-1]}, {"Cookie": f"{cookie}é"}):
            assert served.request(path, **headers, **wrong).status == 401
        assert served.request(path, **headers, Cookie=cookie).status == (101 if headers else 200)
    for entry in (served.entry[:-1], "/?portside=", "/?portside=%ff"):
        reply = served.request(entry)
        assert (reply.status, reply.headers["Set-Cookie"]) == (401, None)
    assert {"HttpOnly", "SameSite=Strict"} <= set(served.request(served.entry).headers["Set-Cookie"].split("; "))


def test_other_hosts_and_pages_are_refused_even_with_the_cookie(served):
    cookie = served.cookie()
    for foreign in (
        {"Host": f"rebound.example:{served.port}"},
        {"Host": f"localhost.rebound.example:{served.port}"},
        {"Origin": "null"},
        {"Origin": f"http://{served.host}".replace(f":{served.port}", ":3000")},
        {"Sec_Fetch_Site": "same-site"},
        {"Service_Worker": "script"},
    ):
        assert served.request("/socket", Cookie=cookie, **UPGRADE, **foreign).status == 403, foreign
    assert served.request(served.entry, Host="rebound.example").status == 403


def test_a_tunnel_may_begin_at_another_port(served):
    cookie = served.cookie(Host="localhost:9")
    reply = served.request("/socket", Host="localhost:9", Origin="http://localhost:9", Cookie=cookie, **UPGRADE)
    assert reply.status == 101


def test_only_listed_headers_pass_and_the_path_and_body_are_unchanged(served):
    upload, cookie = bytes(range(256)) * 12_000, f'odd="{{; {served.cookie()}; other=1'
    path = "/a%2Fb/../c?q=%20"
    headers = {"Cookie": cookie, "Authorization": "Bearer its-own", "X_Forwarded_For": "10.0.0.1"}
    reply = served.request(path, "POST", upload, **headers, Referer=served.link)
    seen = json.loads(reply.body)
    assert (seen["path"], seen["body"]) == (path, hashlib.sha256(upload).hexdigest())
    assert set(seen["headers"]) == {"Host", "Authorization", "Accept-Encoding", "Content-Length", "Connection"}
    assert not {"Set-Cookie", "Access-Control-Allow-Origin"} & set(reply.headers)
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        served.request("/cut", Cookie=cookie)


def test_idle_connections_are_limited_and_evicted(served):
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(("127.0.0.1", served.port), 20)) for _ in range(130)]

        def admitted():
            with contextlib.suppress(ConnectionError):
                return served.request(served.entry).status == 200
            return False

        wait_for(admitted)
        assert silent[0].recv(1) == b""


def test_settings_that_the_plan_decides_are_read_only(served):
    cookie = served.cookie()
    for path in ("/settings", "/settings/allow?x", "/%73ettings%2Fallow"):
        assert served.request(path, Cookie=cookie).status == 200
        refused = served.request(path, "POST", Cookie=cookie)
        assert (refused.status, b"portside config edit ada" in refused.body) == (403, True)


def test_in_a_browser_the_page_works_and_is_kept_from_its_neighbours(served, neighbour):
    next_door = f"http://127.0.0.1:{neighbour.server_port}/"
    with Browser() as browser:
        browser.open(served.link)
        browser.await_text("Tiny UI")
        assert browser.evaluate("[location.search, location.hash.length, document.cookie]") == ["", 71, ""]
        assert browser.evaluate(CONVERSE) == ["héllo", 3, 4001, "asked"]
        assert browser.evaluate(f"fetch('{next_door}', {{mode: 'no-cors'}}).catch(() => 'blocked')") == "blocked"
        assert neighbour.cookies == []
        browser.open(next_door)
        browser.await_text("next door")
        assert set(neighbour.cookies) == {None}
        # A click on another site's page, such as a terminal in the browser.
        browser.evaluate(f"location = '{served.link}'")
        browser.await_text("Tiny UI")


def test_each_run_has_a_port_and_a_token_of_its_own(user, served):
    with dashboard(user, SSH_CONNECTION="192.0.2.1 50000 192.0.2.7 2222", LOGNAME="kim") as second:
        assert second.request(served.entry).status == 401
        rows = [line.split() for kind in ("tcp", "tcp6") for line in Path(f"/proc/net/{kind}").read_text().splitlines()]
        bound = {row[1][:-5] for row in rows if row[3] == "0A" and row[1].endswith(f":{second.port:04X}")}
        assert bound - {"00000000000000000000000001000000"} == {"0100007F"}
    assert f"ssh -N -L {second.port}:127.0.0.1:{second.port} -p 2222 kim@192.0.2.7\n" in second.result.err
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", second.port))


def test_a_taken_port_and_an_agent_without_a_web_ui_are_explained(user, served):
    assert f"Port {served.port} is held" in user.run("dashboard", "ada", "--port", served.port, code=1).err
    assert "Tiny has no web UI." in user.run("dashboard", "ada", code=1, TINY_HEADLESS=1).err


def test_the_dashboard_survives_a_sandbox_restart(user, served):
    cookie = served.cookie()
    user.run("stop", "ada")
    assert "portside start ada" in user.run("dashboard", "ada", code=1).err
    absent = served.request(Cookie=cookie)
    assert (absent.status, b"portside status ada" in absent.body) == (503, True)
    Path(user.json("status", "ada")["overrides"]).write_text('{"ui": false}')
    user.run("rebuild", "ada", "--yes")
    user.run("start", "ada")
    wait_for(lambda: served.request(Cookie=cookie).status == 200, 30, "the UI to come back")
    assert "Remove `ui` with `portside config edit ada`" in user.run("dashboard", "ada", code=1).err


def test_openclaws_login_path_follows_the_overrides():
    login_path = agents.get("openclaw").web_ui.login_path
    assert login_path({"gateway": None}, "T") == "/#token=T"
    assert login_path({"gateway": {"controlUi": {"basePath": "/claw/"}}}, "T") == "/claw/#token=T"
    with pytest.raises(WebUiDisabled, match=r"gateway\.controlUi\.enabled"):
        login_path({"gateway": {"controlUi": {"enabled": False}}}, "T")
