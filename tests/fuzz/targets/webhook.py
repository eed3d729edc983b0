"""A stranger's bytes at a webhook's port, then a zero byte, then the agent's answer."""

import contextlib
import logging
import socket
from functools import cache

from portside.spec import WebhookTarget
from portside.supervisor.daemon.webhooks import WebhookManager, WebhookRoute

POST = b"POST /hook HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer x\r\nContent-Type: a/b\r\n"
SEEDS = [
    POST
    + b"Content-Length: 2\r\n\r\n{}\0HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}",
    POST + b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"
    b"\0HTTP/1.1 204 x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
    POST + b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}",
    b"GET http://x:99999/hook HTTP/1.0\r\n\r\n",
    b"GET http://[x/hook HTTP/1.0\r\n\r\n",
    b"GET http://xn--a/hook HTTP/1.0\r\n\r\n",
    b"GET http://x/hook/../%2e HTTP/1.0\r\n\r\n",
]
# For a request that is whole. One that is not gets no answer.
SECONDS = 0.02
answers, agents, complaints = [b""], [], []


def dial(*_):
    ours, agent = socket.socketpair()
    agent.sendall(answers[0])
    agent.shutdown(socket.SHUT_WR)
    agents.append(agent)
    return ours


@cache
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        number = free.getsockname()[1]
    # What asyncio logs goes to the supervisor's stderr, which has no bound.
    logging.getLogger("asyncio").addFilter(lambda record: complaints.append(record) or True)
    said = []
    WebhookManager(dial, said.append).sync([WebhookRoute("chat", number, "/hook", WebhookTarget(8080, "/inner"))])
    assert "listens" in said[0]
    return number


def feed(data):
    request, _, answers[0] = data[:50_000].partition(b"\0")
    answer = b""
    complaints.clear()
    with socket.create_connection(("127.0.0.1", port()), 10) as caller, contextlib.suppress(OSError):
        caller.sendall(request)
        caller.settimeout(SECONDS)
        while part := caller.recv(1 << 16):
            answer += part
    assert b"Server got itself in trouble" not in answer
    assert not complaints
    while agents:
        with agents.pop() as agent:
            start, *headers = agent.recv(1 << 16).partition(b"\r\n\r\n")[0].split(b"\r\n")
        assert start in (b"POST /inner HTTP/1.1", b"")
        names = {header.partition(b":")[0].decode() for header in headers}
        assert names <= {
            "Host",
            "Accept-Encoding",
            "Content-Length",
            "Connection",
            "Authorization",
            "Content-Type",
            "User-Agent",
        }
