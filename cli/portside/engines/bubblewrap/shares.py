"""Mounts the user's own folders."""

import os
import resource
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from portside.bwrap import host
from portside.engines import repositories
from portside.spec import SharedFolder

_SPARE_DESCRIPTORS = 512


@dataclass
class ShareMounts:
    # bubblewrap's options, and the descriptors to pass with them.
    options: list[str] = field(default_factory=list)
    descriptors: list[int] = field(default_factory=list)
    # Each read-only path within a writable share: on the host, and inside.
    protected: list[tuple[Path, str]] = field(default_factory=list)
    file_ids: dict[Path, tuple[int, int]] = field(default_factory=dict)


@contextmanager
def open_mounts(shares: Mapping[str, SharedFolder], log: Callable[[str], None]) -> Iterator[ShareMounts]:
    """Yield the mounts of every share that can be opened.

    A launch is reused after its checks, as at a restart after a crash. So each path is opened, verified to be the one
    that was checked, and mounted by descriptor. A link that is swapped in meanwhile has no effect.
    """
    mounts = ShareMounts()
    with ExitStack() as stack:
        for inside, share in shares.items():
            try:
                _add_share(mounts, stack, inside, share, log)
            except OSError as error:
                log(f"{inside} is left out: {error.strerror}")
        yield mounts


def _add_share(
    mounts: ShareMounts, stack: ExitStack, inside: str, share: SharedFolder, log: Callable[[str], None]
) -> None:
    """Add all of a share's mounts, or none."""
    top = share.host_path
    os.close(_open_no_links(top, os.O_RDONLY | os.O_DIRECTORY))
    protection = repositories.protect(top) if share.writable else repositories.GitProtection()
    for note in protection.notes:
        log(note)
    binds = [("--bind" if share.writable else "--ro-bind", top)]
    if protection.pinned:
        # The share is mounted again over the pins. They still forbid a rename, and a file can be moved across them.
        binds += [*(("--bind", path) for path in protection.pinned), ("--bind", top)]
    binds += [("--ro-bind", path) for path in protection.read_only]
    file_ids = repositories.get_file_ids(protection.read_only)
    _raise_fd_limit(len(mounts.descriptors) + len(binds))
    options, descriptors = [], []
    for bind, path in binds:
        descriptor = _open_no_links(path, os.O_PATH)
        stack.callback(os.close, descriptor)
        target = str(inside / path.relative_to(top))
        if host.supports("--bind-fd"):
            options += [f"{bind}-fd", str(descriptor), target]
            descriptors.append(descriptor)
        else:
            # An older bubblewrap would leave the descriptor open inside, and `..` leads out of that.
            options += [f"{bind}-try", str(path), target]
    mounts.options += options
    mounts.descriptors += descriptors
    mounts.protected += [(path, str(inside / path.relative_to(top))) for path in protection.read_only]
    mounts.file_ids |= file_ids


def _open_no_links(path: Path, flags: int) -> int:
    descriptor = os.open(path, flags)
    if Path(f"/proc/self/fd/{descriptor}").readlink() != path:
        os.close(descriptor)
        raise OSError(0, "its path now leads through a link")
    return descriptor


def _raise_fd_limit(mounts: int) -> None:
    """Raise the usual limit of 1,024, which a folder of many repositories exceeds. As root, each mount takes two."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * mounts + _SPARE_DESCRIPTORS)), hard))
