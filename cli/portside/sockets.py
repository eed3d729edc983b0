"""Unix sockets at paths of any length. `status` loads this module first, so its rare paths import for themselves."""

import errno
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The kernel's limit is 108 bytes on Linux and 104 on macOS.
_MAX_PATH_BYTES = 100
_NO_LISTENER = (errno.ENOENT, errno.ECONNREFUSED, errno.ENOTSOCK, errno.ENOTDIR, errno.ELOOP)


@contextmanager
def _short_address(path: Path) -> Iterator[str]:
    if len(os.fsencode(path)) <= _MAX_PATH_BYTES:
        yield str(path)
    elif Path("/proc/self/fd").is_dir():
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{folder}/{path.name}"
        finally:
            os.close(folder)
    else:
        import tempfile

        with tempfile.TemporaryDirectory(dir="/tmp") as short:
            Path(short, "at").symlink_to(path.parent)
            yield f"{short}/at/{path.name}"


def listen(path: Path, backlog: int = 128) -> socket.socket:
    """Listen at the path, replacing anything there. The caller must hold the lock that proves the old listener dead."""
    if path.is_dir() and not path.is_symlink():
        import shutil

        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    try:
        with _short_address(path) as address:
            listener.bind(address)
    except OSError as error:
        listener.close()
        error.filename = str(path)
        raise
    listener.listen(backlog)
    return listener


def connect(path: Path, timeout: float | None) -> socket.socket | None:
    """Connect to the socket, or return None if nothing listens there."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        with _short_address(path) as address:
            connection.connect(address)
    except OSError as error:
        connection.close()
        if error.errno in _NO_LISTENER:
            return None
        raise
    return connection


def get_peer_pid(connection: socket.socket) -> int | None:
    """Return the peer's process id, or None if the system does not report it."""
    if not hasattr(socket, "SO_PEERCRED"):
        return None
    return int.from_bytes(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4), sys.byteorder) or None
