"""Ending a connection at once, on every Python that we support."""

import asyncio
import contextlib


def abort(transport: asyncio.WriteTransport) -> None:
    # On Python 3.11.2, which is Debian 12's, a TLS transport that was closed twice has nothing left to abort.
    with contextlib.suppress(AttributeError):
        transport.abort()
