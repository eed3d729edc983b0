"""A SOCKS proxy's replies: only a success opens a tunnel, with no byte lost, and all else is a connection error."""

import re
import socket
from unittest import mock

from portside.net import socks
from tests.fuzz import calls

_SUCCESS = re.compile(rb"\x05(?:\x00|\x02\x01\x00)\x05\x00\x00(?:\x01.{6}|\x04.{18}|\x03(.))", re.DOTALL)
SEEDS = [
    b"\x05\x00\x05\x00\x00\x01" + bytes(6) + b"hello",
    b"\x05\x02\x01\x00\x05\x00\x00\x03\x01a\x00\x50hello",
    b"\x05\x00\x05\x00\x00\x04" + bytes(18),
    b"\x05\x00\x05\x00\x00\x03\x01\xff\x00\x50",
    b"\x05\x02\x01\x01",
    b"\x05\x00\x05\x02\x00",
    b"HTTP/1.1 400 Bad Request\r\n\r\n",
]


def feed(data):
    near, far = socket.socketpair()
    dial = mock.patch("python_socks.async_.asyncio._proxy.connect_tcp", mock.AsyncMock(return_value=near))
    with near, far, dial, mock.patch.object(socks, "enable_keepalive"):
        near.setblocking(False)
        far.sendall(data)
        far.shutdown(socket.SHUT_WR)
        success = _SUCCESS.match(data)
        end = success and success.end() + (success[1][0] + 2 if success[1] else 0)
        try:
            tunnel = calls.run(socks.connect(f"socks5://me:{calls.SECRET}@127.0.0.1", "a.test", 443))
        except (socks.SocksRefusal, socks.SocksLoginRefusal) as refusal:
            assert calls.SECRET not in repr(refusal) and near.fileno() == -1
            assert not (success and end <= len(data) and data[success.end() : end - 2].isascii())
            return
        assert success and tunnel.recv(1 << 16) == data[end:]
        assert far.recv(1 << 16).endswith(b"\x03\x06a.test\x01\xbb")
