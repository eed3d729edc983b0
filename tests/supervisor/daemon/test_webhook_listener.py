"""A webhook's port, with a socket pair in place of the agent. tests/channels/test_teams.py tests it end to end."""

import contextlib
import gzip
import http.client
import queue
import socket
import time

import pytest

from portside.net import server
from portside.spec import WebhookTarget
from portside.supervisor.daemon import webhook_listener
from portside.supervisor.daemon.webhooks import MAX_BODY_BYTES, MAX_CONNECTIONS, WebhookManager, WebhookRoute

TIMEOUT = 10


class Port:
    def __init__(self, stack):
        self._stack, self._dialled = stack, queue.Queue()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.number = free.getsockname()[1]
        self.manager = WebhookManager(self._dial, lambda _: None)
        self.manager.sync([WebhookRoute("chat", self.number, "/hook", WebhookTarget(8080, "/inner"))])
        stack.callback(self.manager.sync, [])

    def _dial(self, _, timeout):
        ours, agents = socket.socketpair()
        ours.settimeout(timeout)
        agents.settimeout(TIMEOUT)
        self._dialled.put(self._stack.enter_context(agents))
        return ours

    def connect(self):
        return self._stack.enter_context(socket.create_connection(("127.0.0.1", self.number), TIMEOUT))

    def post(self, body=b"{}", headers=None):
        client = http.client.HTTPConnection("127.0.0.1", self.number, timeout=TIMEOUT)
        self._stack.callback(client.close)
        client.request("POST", "/hook", body, headers or {})
        return client

    def accept(self):
        return self._dialled.get(timeout=TIMEOUT)

    def delivery(self):
        """Return the agent's socket, after reading the request from it."""
        connection, request = self.accept(), b""
        while not request.endswith(b"{}"):
            request += connection.recv(1000)
        return connection


@pytest.fixture
def port():
    with contextlib.ExitStack() as stack:
        yield Port(stack)


def test_callers_that_hang_up_leave_no_queue_for_a_stuck_agent(port):
    for _ in range(MAX_CONNECTIONS):
        client = port.post()
        port.delivery()
        client.close()
    assert port.post().getresponse().status == 503


def test_a_reply_that_never_ends_times_out(port, monkeypatch):
    monkeypatch.setattr(webhook_listener, "TIMEOUT", 0.3)
    client, agent = port.post(), port.delivery()
    with pytest.raises(BrokenPipeError):
        for _ in range(TIMEOUT * 20):
            agent.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            time.sleep(0.05)
    assert client.getresponse().status == 503


def test_an_agent_that_does_not_read_the_body_is_disconnected(port, monkeypatch):
    monkeypatch.setattr(webhook_listener, "TIMEOUT", 0.3)
    assert port.post(bytes(MAX_BODY_BYTES)).getresponse().status == 503
    with pytest.raises(BrokenPipeError):
        port.accept().sendall(b"late")


@pytest.mark.parametrize(("size", "status"), [(MAX_BODY_BYTES, 200), (MAX_BODY_BYTES + 1, 503)])
def test_the_agents_reply_is_limited_and_is_never_html(port, size, status):
    client, agent = port.post(), port.delivery()
    agent.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n" % size + bytes(size))
    response = client.getresponse()
    assert (response.status, response.headers.get_content_type()) == (status, "text/plain")


def test_closing_the_port_ends_a_delivery(port):
    _, agent = port.post(), port.delivery()
    port.manager.sync([])
    assert agent.recv(1) == b""


def test_half_an_answer_is_not_passed_off_as_whole(port):
    client, agent = port.post(), port.delivery()
    agent.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf")
    agent.close()
    assert client.getresponse().status == 503


def test_idle_callers_are_evicted_and_one_being_served_is_not(port, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0)
    first, agent = port.post(), port.delivery()
    silent = [port.connect() for _ in range(MAX_CONNECTIONS)]
    for client, end in [(port.post(), port.delivery()), (first, agent)]:
        end.sendall(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
        assert client.getresponse().status == 202
    assert silent[0].recv(1) == b""


def test_an_unfinished_request_times_out(port, monkeypatch):
    monkeypatch.setattr(server, "IDLE_SECONDS", 0.2)
    slow = port.connect()
    slow.sendall(b"POST /hook HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
    assert slow.recv(1) == b""


@pytest.mark.parametrize(
    ("body", "status"), [(gzip.compress(bytes(8 << 20)), 413), (b"not gzip at all", 400)], ids=["bomb", "damaged"]
)
def test_a_compressed_body_is_checked_after_decompression(port, body, status):
    assert port.post(body, {"Content-Encoding": "gzip"}).getresponse().status == status


def test_a_header_that_cannot_be_passed_on_is_not_blamed_on_the_agent(port):
    assert port.post(headers={"Content-Type": b"a/b\xf5"}).getresponse().status == 400
