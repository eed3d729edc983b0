"""Writes the files that an agent only reads.

write              as the JSON on stdin says: {"folders": {folder: {name: text}}, "files": {path: text}}
keep SEED ORDER    as the file SEED says, unless that has been done, and then wait to be ended
"""

import fcntl
import json
import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def put(path: Path, text: str) -> None:
    """All at once. An equal file is left alone, since an agent reloads at every write."""
    content = text.encode()
    if path.is_file() and path.read_bytes() == content:
        return
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def mirror(folder: Path, files: Mapping[str, str]) -> None:
    """Have the folder hold these files and no others."""
    for name, text in files.items():
        put(folder / name, text)
    for path in folder.rglob("*"):
        if path.is_file() and str(path.relative_to(folder)) not in files:
            path.unlink()


def furnish(wanted: Mapping[str, Any], unless: Path | None = None) -> None:
    """In the order given. Writers take turns, by a lock on the first folder."""
    folders = wanted.get("folders", {})
    lock = os.open(next(iter(folders)), os.O_RDONLY) if folders else None
    try:
        if lock is not None:
            fcntl.flock(lock, fcntl.LOCK_EX)
        if unless and unless.exists():
            return
        for folder, files in folders.items():
            mirror(Path(folder), files)
        for path, text in wanted.get("files", {}).items():
            put(Path(path), text)
    finally:
        if lock is not None:
            os.close(lock)


def keep(seed: Path, order: Path) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # After a restart of this container alone, what was pushed since may be newer than the seed.
    furnish(json.loads(seed.read_bytes()), unless=order)
    while True:
        signal.pause()


if __name__ == "__main__":
    if sys.argv[1] == "keep":
        keep(*map(Path, sys.argv[2:]))
    else:
        furnish(json.load(sys.stdin.buffer))
