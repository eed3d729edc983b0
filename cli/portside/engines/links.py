"""The symbolic links on the way to a path, each of which could be swapped by whoever can write beside it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MAX_LINKS = 40


def find_links(path: Path) -> Iterator[Path]:
    """Yield each link that is followed on the way to this path."""
    pending = [path]
    for _ in range(_MAX_LINKS):
        if not pending:
            return
        current = pending.pop()
        for step in (current, *current.parents):
            with suppress(OSError):
                link = Path(os.path.realpath(step.parent)) / step.name
                pending.append(link.parent / link.readlink())
                yield link
