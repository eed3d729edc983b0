"""Reads what this host's processes use. Only Linux has /proc, and only there do sandboxes run from the cache."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def _read_all(name: str) -> Iterator[tuple[Path, list[str]]]:
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if folder.name != str(os.getpid()):
                yield folder, os.fsdecode((folder / name).read_bytes()).split("\0")


def list_paths_in_use(root: Path) -> set[Path]:
    """Return the paths under `root` that a command line names, as bubblewrap's does for each of its mounts."""
    return {Path(word) for _, words in _read_all("cmdline") for word in words if word.startswith(f"{root}/")}


def list_daemons(home: Path) -> list[int]:
    """Return the process ids of the state folder's supervisors and workers."""
    found = []
    for folder, words in _read_all("cmdline"):
        with suppress(OSError):
            is_daemon = words[1:4] in (["-P", "-m", "portside.supervisor"], ["-P", "-m", "portside.workers"])
            if is_daemon and b"PORTSIDE_HOME=" + bytes(home) in (folder / "environ").read_bytes().split(b"\0"):
                found.append(int(folder.name))
    return found
