"""Opens an archive, and trusts none of it."""

import os
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import zstandard

from portside.errors import BadInput
from portside.files import LARGEST_FILE
from portside.flows.backup import manifest, members, passphrase, room
from portside.flows.backup.envelope import Envelope, damaged
from portside.flows.backup.manifest import Manifest
from portside.flows.context import Context

# What a file costs beyond its content: a header in the temporary copy, and a block on disk.
_BYTES_PER_FILE = 4096


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zstandard.ZstdError, ValueError, OverflowError, RecursionError):
        raise damaged() from None


class Archive:
    def __init__(self, context: Context, payload: IO[bytes]) -> None:
        self._context = context
        with _readable():
            self._tar = members.reading(zstandard.ZstdDecompressor().stream_reader(payload), seekable=False)
            self._entries = members.entries(self._tar)
            first = next(self._entries, None)
            if first is None or first.name != manifest.NAME or not first.isfile():
                raise damaged("it has no manifest")
            if first.size > LARGEST_FILE:
                raise damaged("its manifest is over the limit of 64 MiB")
            self.manifest: Manifest = manifest.read(b"".join(members.content(self._tar, first)))

    def copy_home(self, sink: IO[bytes], detail: Callable[[str], None]) -> None:
        """Write the agent's home as a tar stream that is safe to unpack."""
        files, size = self.manifest["homeFiles"], self.manifest["homeBytes"]
        # Once for this copy, and once unpacked.
        room.require(self._context.site, 2 * int(size + files * _BYTES_PER_FILE))
        walk, progress = members.Walk(manifest.HOME), room.counter(detail, size)
        with _readable():
            for entry in self._entries:
                path = walk.admit(entry)
                files, size = files - 1, size - entry.size
                if files < 0 or size < 0:
                    raise damaged("it holds more than its manifest says")
                for chunk in members.packed(path, entry, members.content(self._tar, entry)):
                    sink.write(chunk)
                    progress(len(chunk))
        if files or size:
            raise damaged("it holds less than its manifest says")
        sink.write(members.END)
        sink.seek(0)


@contextmanager
def opened(context: Context, file: str) -> Iterator[Archive]:
    path = Path(os.path.expanduser(file))  # noqa: PTH111 (pathlib raises for an unknown user)
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise BadInput(f"{path} is not a file that you can read.", "Check the path and its permissions.")
    with path.open("rb") as source:
        envelope = Envelope.of(source)
        with context.prompter.working("Checking the backup") as detail:
            envelope.verify(room.counter(detail, envelope.end))
        key = passphrase.unlock(context, envelope) if envelope.locked_key else None
        room.require(context.site, envelope.end)
        with room.scratch(context.site) as payload:
            with context.prompter.working("Opening the backup"):
                envelope.open(key, payload.write)
            payload.seek(0)
            yield Archive(context, payload)
