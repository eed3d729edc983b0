"""Locks that die with their holder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from portside.files import make_private_dir


@contextmanager
def file_lock(path: Path, timeout: float, on_wait: Callable[[], None] = lambda: None) -> Iterator[bool]:
    """Yield whether the lock was got in time. A negative patience waits for ever."""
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
