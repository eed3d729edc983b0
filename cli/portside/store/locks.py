"""File locks, which the kernel releases when their holder dies."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from portside.files import make_private_dir


@contextmanager
def file_lock(path: Path, timeout: float, on_wait: Callable[[], None] = lambda: None) -> Iterator[bool]:
    """Yield whether the lock was acquired in time. A negative timeout waits for ever."""
    from filelock import FileLock, Timeout

    make_private_dir(path.parent)
    lock = FileLock(path, mode=0o600)
    try:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            on_wait()
            lock.acquire(timeout=timeout)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    """Return True if a process holds the lock. Unlike `file_lock`, this creates no file."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (OSError, ValueError) as error:
        return isinstance(error, BlockingIOError)
    return False


def lock_descriptor(path: Path, *, wait: bool) -> int:
    """Take a lock that another process can inherit. Without `wait`, raise BlockingIOError if it is held."""
    make_private_dir(path.parent)
    with os.fdopen(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.dup(file.fileno())
