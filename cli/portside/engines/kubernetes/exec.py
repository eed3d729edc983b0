"""Runs a command in a pod, as a socket. lightkube's own exec writes all the input before it reads any output."""

import base64
import contextlib
import os
import select
import socket
import ssl
import threading
import time
from collections.abc import Sequence

from wsproto.connection import CLIENT, Connection
from wsproto.events import BytesMessage, CloseConnection, Ping
from wsproto.utilities import ProtocolError

from portside.engines.kubernetes.api import KubeApi
from portside.errors import Failure

# The first version that can close a command's input.
_PROTOCOL = "v5.channel.k8s.io"
_INPUT, _OUTPUT, _CLOSE = 0, 1, 255
_CHUNK = 1 << 16
_PING_SECONDS = 10
_IDLE_TIMEOUT = 45
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class ExecProtocol:
    """The exec protocol, with no I/O. `outgoing` waits to go to the cluster, and `incoming` to the caller."""

    def __init__(self) -> None:
        self._frames = Connection(CLIENT)
        self._channel: int | None = None
        self.outgoing, self.incoming = bytearray(), bytearray()
        self.ended = False

    def send(self, data: bytes) -> None:
        """Queue input for the command. Empty data closes its input."""
        self.outgoing += self._frames.send(BytesMessage(bytes([_INPUT]) + data if data else bytes([_CLOSE, _INPUT])))

    def ping(self) -> None:
        self.outgoing += self._frames.send(Ping())

    def receive(self, data: bytes) -> None:
        self._frames.receive_data(data or None)
        for event in self._frames.events():
            if isinstance(event, CloseConnection):
                self.ended = True
                self.outgoing.clear()
            elif isinstance(event, Ping) and not self.outgoing:
                self.outgoing += self._frames.send(event.response())
            elif isinstance(event, BytesMessage):
                self._demux(bytes(event.data))
                if event.message_finished:
                    self._channel = None

    def _demux(self, part: bytes) -> None:
        """Keep the part if it is output. A message may come in parts, and its first byte names its channel."""
        if self._channel is None and part:
            self._channel, part = part[0], part[1:]
        if self._channel == _OUTPUT:
            self.incoming += part


def open_exec(api: KubeApi, pod: str, container: str, command: Sequence[str]) -> socket.socket:
    """Start the command, and return a socket for its input and output. Closing the socket ends the stream."""
    query = {"container": container, "command": list(command), "stdin": True, "stdout": True}
    headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        "Sec-WebSocket-Protocol": _PROTOCOL,
    }
    response = api.send("GET", f"{api.path('Pod', pod)}/exec", params=query, headers=headers)
    if response.headers.get("Sec-WebSocket-Protocol") != _PROTOCOL:
        response.close()
        remedy = "Use Kubernetes 1.30 or later, with no gateway in front of it that drops WebSockets."
        raise Failure("The cluster cannot run a command in a pod over a WebSocket.", remedy)
    stream, local = socket.socketpair()

    def relay() -> None:
        network, protocol = response.extensions["network_stream"], ExecProtocol()
        with local, contextlib.closing(response), contextlib.suppress(OSError, ProtocolError):
            # Read what arrived with the handshake. A timeout is httpcore's error, which httpx does not wrap here.
            with contextlib.suppress(Exception):
                protocol.receive(network.read(2 * _CHUNK, timeout=0.001))
            _pump(protocol, local, network.get_extra_info("socket"))

    threading.Thread(target=relay, daemon=True).start()
    return stream


def _pump(protocol: ExecProtocol, local: socket.socket, remote: socket.socket) -> None:
    """Copy both ways in one thread, since threads may not share a TLS socket. Neither way blocks the other."""
    remote.setblocking(False)
    local.setblocking(False)
    input_open = True
    last_heard = last_ping = time.monotonic()
    while protocol.incoming or not protocol.ended:
        read_remote = not protocol.ended and not protocol.incoming
        read_local = input_open and not protocol.ended and not protocol.outgoing
        if not (read_remote and isinstance(remote, ssl.SSLSocket) and remote.pending()):
            _wait({remote: (read_remote, bool(protocol.outgoing)), local: (read_local, bool(protocol.incoming))})
        now = time.monotonic()
        if read_local and (data := _receive(local)) is not None:
            protocol.send(data)
            input_open = bool(data)
        if not read_remote:
            last_heard = now
        elif (data := _receive(remote)) is not None:
            last_heard = now
            protocol.receive(data)
        elif now - last_heard > _IDLE_TIMEOUT:
            return
        if not protocol.ended and not protocol.outgoing and now - last_ping > _PING_SECONDS:
            last_ping = now
            protocol.ping()
        # Sent data shows that the connection is alive, but a sent ping does not.
        if protocol.outgoing and _flush(protocol.outgoing, remote) and now != last_ping:
            last_heard = now
        # Even with nothing to send, this fails once the caller has closed its socket.
        if protocol.incoming or not (input_open or protocol.outgoing):
            with contextlib.suppress(BlockingIOError):
                del protocol.incoming[: local.send(protocol.incoming)]


def _flush(outgoing: bytearray, remote: socket.socket) -> bool:
    try:
        del outgoing[: remote.send(outgoing)]
    except _WOULD_BLOCK:
        return False
    except OSError:
        # A command may end without reading its input, and its output must still be read.
        outgoing.clear()
    return True


def _wait(wanted: dict[socket.socket, tuple[bool, bool]]) -> None:
    poll = select.poll()
    for end, (to_read, to_write) in wanted.items():
        if to_read or to_write:
            poll.register(end, select.POLLIN * to_read | select.POLLOUT * to_write)
    poll.poll(1000)


def _receive(sock: socket.socket) -> bytes | None:
    """Return what has arrived, None if nothing has yet, or empty bytes once the connection has ended."""
    try:
        return sock.recv(_CHUNK)
    except _WOULD_BLOCK:
        return None
    except OSError:
        return b""
