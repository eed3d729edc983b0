"""Mounts the user's own folders."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from portside.engines.bubblewrap import host
from portside.spec import SharedFolder


@contextmanager
def opened(shares: Mapping[str, SharedFolder], log: Callable[[str], None]) -> Iterator[tuple[list[str], list[int]]]:
    """bubblewrap's arguments, and the descriptors to pass with them.

    A launch outlives its checks, as at a restart after a crash. So each folder is opened, seen to be the one that was
    checked, and mounted by descriptor: a link that is swapped in meanwhile leads nowhere.
    """
    arguments: list[str] = []
    descriptors: list[int] = []
    with ExitStack() as stack:
        for inside, share in shares.items():
            try:
                descriptor = os.open(share.outside, os.O_RDONLY | os.O_DIRECTORY)
            except OSError as error:
                log(f"{inside} is left out: {error.strerror}")
                continue
            stack.callback(os.close, descriptor)
            bind = "--bind" if share.writable else "--ro-bind"
            if Path(f"/proc/self/fd/{descriptor}").readlink() != share.outside:
                log(f"{inside} is left out: its path now leads through a link")
            elif host.supports("--bind-fd"):
                arguments += [f"{bind}-fd", str(descriptor), inside]
                descriptors.append(descriptor)
            else:
                # An older bubblewrap would leave the descriptor open inside, and `..` leads out of that.
                arguments += [f"{bind}-try", str(share.outside), inside]
        yield arguments, descriptors
