"""Joins what writes a stream to what reads it, so that the disk needs no room for it."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from portside.errors import Failure


def run_piped(write: Callable[[IO[bytes]], object], read: Callable[[IO[bytes]], object]) -> None:
    """When one end fails so does the other, and the first knows why."""
    errors: list[Exception] = []
    output, into = os.pipe()

    def feed() -> None:
        with suppress(BrokenPipeError), os.fdopen(into, "wb") as pipe:
            try:
                write(pipe)
            except BrokenPipeError:
                raise
            except Exception as error:
                errors.append(error)

    writer = threading.Thread(target=feed, daemon=True)
    with os.fdopen(output, "rb") as pipe:
        writer.start()
        try:
            read(pipe)
            # An archive's padding may be left unread.
            while pipe.read(1 << 16):
                pass
        except (Failure, OSError) as error:
            errors.append(error)
    writer.join()
    if errors:
        raise errors[0]
