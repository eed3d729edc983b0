"""A little disk, kept back so that an agent which has filled the rest can still be stopped."""

import os
from contextlib import suppress
from pathlib import Path

from portside.files import private_folder, write_private

# A commit needs two new files, SQLite's log and its index, of about 100 kB together.
_FILES = 4
_FILE_BYTES = 64 << 10
_SHORT_BYTES = 1 << 20
# Short of this, the user needs the room more.
_PLENTY_BYTES = 8 << 20


def keep(home: Path) -> None:
    with suppress(OSError):
        for path in (home / "reserve" / str(number) for number in range(_FILES)):
            if not path.exists() and _room(home) > _PLENTY_BYTES:
                write_private(private_folder(path.parent) / path.name, bytes(_FILE_BYTES))


def release(home: Path) -> None:
    with suppress(OSError):
        for path in (home / "reserve").iterdir():
            path.unlink()


def is_short(home: Path) -> bool:
    return _room(home) < _SHORT_BYTES


def _room(home: Path) -> int:
    """The bytes that may still be written there, which is none if hardly a file can be made."""
    disk = os.statvfs(home)
    # A disk with no limit on files counts none.
    return 0 if disk.f_files and disk.f_favail < _FILES else disk.f_bavail * disk.f_frsize
