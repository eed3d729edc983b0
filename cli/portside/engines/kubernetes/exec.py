"""A command in a pod, as a socket. lightkube's own exec writes all the input before it reads any output."""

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
    """The protocol, with no I/O: what is still to go to the cluster, and to the command's reader."""

    def __init__(self) -> None:
        self._frames = Connection(CLIENT)
        self._channel: int | None = None
        self.outgoing, self.incoming = bytearray(), bytearray()
        self.ended = False

    def send(self, data: bytes) -> None:
        """No data is the end of input."""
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
        """A message's first byte names its channel, and a message may come in parts."""
        if self._channel is None and part:
            self._channel, part = part[0], part[1:]
        if self._channel == _OUTPUT:
            self.incoming += part


class ExecStream:
    """`socket` is the command's input and output. Closing it ends the stream."""

    def __init__(self, api: KubeApi, pod: str, container: str, command: Sequence[str]) -> None:
        self._response = api.send(
            "GET",
            f"{api.path('Pod', pod)}/exec",
            params={"container": container, "command": list(command), "stdin": True, "stdout": True},
            headers={
                "Connection": "Upgrade",
                "Upgrade": "websocket",
                "Sec-WebSocket-Version": "13",
                "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
                "Sec-WebSocket-Protocol": _PROTOCOL,
            },
        )
        if self._response.headers.get("Sec-WebSocket-Protocol") != _PROTOCOL:
            self._response.close()
            raise Failure(
                "The cluster cannot run a command in a pod over a WebSocket.",
                "Use Kubernetes 1.30 or later, with no gateway in front of it that drops WebSockets.",
            )
        self.socket, self._local = socket.socketpair()
        self._protocol = ExecProtocol()
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        network = self._response.extensions["network_stream"]
        with self._local, contextlib.closing(self._response), contextlib.suppress(OSError, ProtocolError):
            # What came with the handshake. The error is httpcore's, which httpx does not wrap here.
            with contextlib.suppress(Exception):
                self._protocol.receive(network.read(2 * _CHUNK, timeout=0.001))
            self._pump(network.get_extra_info("socket"))

    def _pump(self, remote: socket.socket) -> None:
        """One thread for both ways, since a TLS socket may not be shared. Neither way waits for the other."""
        near, channels = self._local, self._protocol
        remote.setblocking(False)
        near.setblocking(False)
        feeding = True
        heard = pinged = time.monotonic()
        while channels.incoming or not channels.ended:
            listening = not channels.ended and not channels.incoming
            reading = feeding and not channels.ended and not channels.outgoing
            if not (listening and isinstance(remote, ssl.SSLSocket) and remote.pending()):
                _wait({remote: (listening, bool(channels.outgoing)), near: (reading, bool(channels.incoming))})
            now = time.monotonic()
            if reading and (data := _receive(near)) is not None:
                channels.send(data)
                feeding = bool(data)
            if not listening:
                heard = now
            elif (data := _receive(remote)) is not None:
                heard = now
                channels.receive(data)
            elif now - heard > _IDLE_TIMEOUT:
                return
            if not channels.ended and not channels.outgoing and now - pinged > _PING_SECONDS:
                pinged = now
                channels.ping()
            if channels.outgoing and self._flush(remote):
                heard = heard if now == pinged else now
            # Even with nothing to send, this fails once the other end has been closed.
            if channels.incoming or not (feeding or channels.outgoing):
                with contextlib.suppress(BlockingIOError):
                    del channels.incoming[: near.send(channels.incoming)]

    def _flush(self, remote: socket.socket) -> bool:
        try:
            del self._protocol.outgoing[: remote.send(self._protocol.outgoing)]
        except _WOULD_BLOCK:
            return False
        except OSError:
            # A command may end without reading its input, and its answer is still to be read.
            self._protocol.outgoing.clear()
        return True


def _wait(wanted: dict[socket.socket, tuple[bool, bool]]) -> None:
    poll = select.poll()
    for end, (to_read, to_write) in wanted.items():
        if to_read or to_write:
            poll.register(end, select.POLLIN * to_read | select.POLLOUT * to_write)
    poll.poll(1000)


def _receive(sock: socket.socket) -> bytes | None:
    """None if nothing has come yet."""
    try:
        return sock.recv(_CHUNK)
    except _WOULD_BLOCK:
        return None
    except OSError:
        return b""
