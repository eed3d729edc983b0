"""Ends a connection at once, dropping any unsent data."""

import asyncio
import contextlib
import socket


def abort(transport: asyncio.WriteTransport) -> None:
    # On Python 3.11.2, which is Debian 12's, a TLS transport that was closed twice has nothing left to abort.
    with contextlib.suppress(AttributeError):
        transport.abort()


def shut_down(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
