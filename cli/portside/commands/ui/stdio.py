"""Replaces the standard streams, so that a closed, full or broken one cannot stop a change halfway."""

import io
import os
import sys
from typing import Any

from portside.errors import Failure


class _Stderr(io.FileIO):
    """Drops what cannot be written."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


class _Stdout(io.FileIO):
    """Fails once, then discards later writes, such as the flush at exit."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            _redirect_to_null(self.fileno())
            if isinstance(error, BrokenPipeError):
                # The reader has closed the pipe, and click exits quietly on this error.
                raise
            remedy = "Whatever the command changed is saved. Send its output somewhere else to see it."
            raise Failure("Cannot write the output.", remedy, detail=f"{error.strerror}.") from None


def install() -> None:
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:
            # Otherwise the next file that is opened, such as the database, would take its place.
            _redirect_to_null(descriptor)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)))
    sys.stdout = _wrap_like(sys.stdout, _Stdout(1, "w", closefd=False))
    sys.stderr = _wrap_like(sys.stderr, _Stderr(2, "w", closefd=False))


def _wrap_like(stream: Any, raw: io.FileIO) -> io.TextIOWrapper:
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)


def _redirect_to_null(descriptor: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    if nothing == descriptor:
        os.set_inheritable(descriptor, True)
    else:
        os.dup2(nothing, descriptor)
        os.close(nothing)
