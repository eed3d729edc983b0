"""Unix sockets at paths of any length."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The kernel's limit is 108 bytes on Linux and 104 on macOS.
_LONGEST = 100


@contextmanager
def _address(path: Path) -> Iterator[str]:
    if len(os.fsencode(path)) <= _LONGEST:
        yield str(path)
    elif Path("/proc/self/fd").is_dir():
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{folder}/{path.name}"
        finally:
            os.close(folder)
    else:
        with tempfile.TemporaryDirectory(dir="/tmp") as short:
            Path(short, "at").symlink_to(path.parent)
            yield f"{short}/at/{path.name}"


def listen(path: Path) -> socket.socket:
    """Replace whatever a dead listener left at the path. The caller holds the lock that proves it dead."""
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with _address(path) as address:
        listener.bind(address)
    listener.listen(128)
    return listener


def connect(path: Path, timeout: float | None) -> socket.socket | None:
    """Return None when nothing listens there."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        with _address(path) as address:
            connection.connect(address)
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection
