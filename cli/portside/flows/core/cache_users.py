"""Tells `agents prune` who uses the cache: which state folders do, and whether a command is installing right now.

A command holds a shared lock from its first install until it exits, by when it has committed what it uses.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from portside.agents.cache_modes import USERS_FOLDER, make_root
from portside.errors import Failure
from portside.files import write_private
from portside.flows.core.context import Context

_TIMEOUT = 900
# This process's descriptor of each cache's lock.
_locks: dict[Path, int] = {}


def _open_lock(root: Path) -> int:
    if root not in _locks:
        make_root(root)
        (root / USERS_FOLDER).mkdir(0o755, exist_ok=True)
        _locks[root] = os.open(root / USERS_FOLDER / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    return _locks[root]


def _acquire(context: Context, mode: int, holder: str) -> int:
    lock, deadline, announced = _open_lock(context.services.cache), time.monotonic() + _TIMEOUT, False
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
            return lock
        if not announced:
            context.prompter.say(f"Waiting for another command that is {holder}.")
            announced = True
        time.sleep(0.1)
    raise Failure(f"Another command is still {holder}.", "Let it finish, or end it, then try again.")


def _get_entry(context: Context) -> Path:
    digest = hashlib.sha256(bytes(context.services.store.home)).hexdigest()
    return context.services.cache / USERS_FOLDER / f"home-{digest[:16]}"


def join(context: Context) -> None:
    """Record that this state folder uses the cache, and keep any prune out until this process exits."""
    # A read-only cache is still good to run from, and an install reports any other fault of it.
    try:
        _open_lock(context.services.cache)
    except (OSError, Failure):
        return
    with suppress(OSError):
        _acquire(context, fcntl.LOCK_SH, "pruning the cache")
        if not (entry := _get_entry(context)).exists():
            write_private(entry, bytes(context.services.store.home))


def leave(context: Context) -> None:
    _get_entry(context).unlink(missing_ok=True)


@contextmanager
def exclude_installs(context: Context) -> Iterator[None]:
    """Wait until no other command installs anything, and keep it so."""
    if not context.services.cache.is_dir():
        yield
        return
    lock = _acquire(context, fcntl.LOCK_EX, "installing or starting an agent")
    try:
        yield
    finally:
        del _locks[context.services.cache]
        os.close(lock)


def list_homes(root: Path) -> set[Path]:
    """Return the state folders that have used the cache."""
    return {Path(os.fsdecode(entry.read_bytes())) for entry in (root / USERS_FOLDER).glob("home-*")}
