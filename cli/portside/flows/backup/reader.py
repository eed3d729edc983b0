"""Opens a backup, and validates all of it as untrusted input."""

import os
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import zstandard

from portside.errors import UsageError
from portside.files import MAX_FILE_BYTES
from portside.flows.backup import manifest, passphrase, tar
from portside.flows.backup.envelope import Envelope, damaged_error
from portside.flows.backup.manifest import BackupManifest
from portside.flows.core import host
from portside.flows.core.context import Context
from portside.flows.deploy.home_capture import RESERVE_MB, make_counter, open_scratch

# What a file costs beyond its content: a header in the temporary copy, and a block on disk.
_BYTES_PER_FILE = 4096


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zstandard.ZstdError, ValueError, OverflowError, RecursionError):
        raise damaged_error() from None


def _require_space(context: Context, size: int) -> None:
    host.require_space(context.services.store.home, (size >> 20) + RESERVE_MB, "PORTSIDE_HOME")


class BackupArchive:
    def __init__(self, context: Context, payload: IO[bytes]) -> None:
        self._context = context
        with _translate_errors():
            self._tar = tar.open_reader(zstandard.ZstdDecompressor().stream_reader(payload))
            self._entries = tar.iter_entries(self._tar)
            first = next(self._entries, None)
            if first is None or first.name != manifest.NAME or not first.isfile():
                raise damaged_error("it has no manifest")
            if first.size > MAX_FILE_BYTES:
                raise damaged_error("its manifest is over the limit of 64 MiB")
            self.manifest: BackupManifest = manifest.parse(b"".join(tar.iter_content(self._tar, first)))

    def copy_home(self, sink: IO[bytes], detail: Callable[[str], None]) -> None:
        """Write the agent's home as a tar stream that is safe to unpack."""
        files, size = self.manifest["homeFiles"], self.manifest["homeBytes"]
        # Once for this copy, and once unpacked.
        _require_space(self._context, 2 * int(size + files * _BYTES_PER_FILE))
        validator, progress = tar.MemberValidator(manifest.HOME), make_counter(detail, size)
        with _translate_errors():
            for entry in self._entries:
                path = validator.validate(entry)
                files, size = files - 1, size - entry.size
                if files < 0 or size < 0:
                    raise damaged_error("it holds more than its manifest says")
                for chunk in tar.pack_member(path, entry, tar.iter_content(self._tar, entry)):
                    sink.write(chunk)
                    progress(len(chunk))
        if files or size:
            raise damaged_error("it holds less than its manifest says")
        sink.write(tar.END)
        sink.seek(0)


@contextmanager
def open_backup(context: Context, file: str) -> Iterator[BackupArchive]:
    path = Path(os.path.expanduser(file))  # noqa: PTH111 (pathlib raises for an unknown user)
    if not (path.is_file() and os.access(path, os.R_OK)):
        remedy = "Check the path and its permissions."
        raise UsageError("The backup is not a file that you can read.", remedy, detail=f"The path is {path}.")
    with path.open("rb") as source:
        envelope = Envelope.parse(source)
        with context.prompter.working("Checking the backup") as detail:
            envelope.verify(make_counter(detail, envelope.end))
        key = passphrase.unlock(context, envelope) if envelope.encrypted_key else None
        _require_space(context, envelope.end)
        with open_scratch(context.services.store.home) as payload:
            with context.prompter.working("Opening the backup"):
                envelope.extract(key, payload.write)
            payload.seek(0)
            yield BackupArchive(context, payload)
