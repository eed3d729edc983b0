"""The file that a backup goes to. It is whole or absent."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from portside.errors import Failure, UsageError
from portside.files import sync_folder
from portside.flows.backup import disk_space
from portside.flows.core.context import Context

_PREFIX, _SUFFIX = ".portside-backup-", ".partial"


class OutputFile:
    def __init__(self, context: Context, file: str) -> None:
        """Refuse what can be refused before anything is copied."""
        given = Path(os.path.expanduser(file))  # noqa: PTH111 (pathlib raises for an unknown user)
        self.path = path = Path(os.path.realpath(given))
        if file.endswith("/") or (given.exists() and not given.is_file()):
            raise UsageError(f"{given} is a folder or a device.", "Name the file to write, such as ada.backup.")
        if not path.parent.is_dir():
            raise UsageError(f"There is no folder {path.parent}.", "Make it, or name a file elsewhere.")
        if not os.access(path.parent, os.W_OK | os.X_OK):
            raise UsageError(f"You may not write in {path.parent}.", "Name a file elsewhere.")
        if path.is_relative_to(context.services.store.home):
            raise UsageError(
                f"{path} lies within Portside's own state.", "Name a file elsewhere, so that it outlives that."
            )
        self._overwrite = path.exists()
        if self._overwrite:
            context.require_consent(
                f"{path} already exists.", "Replace it?", "Name another file, or add --yes to replace it."
            )

    @contextmanager
    def open(self) -> Iterator[Callable[[bytes], None]]:
        folder = self.path.parent
        _remove_abandoned(folder)
        descriptor, name = tempfile.mkstemp(_SUFFIX, _PREFIX, folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)
                yield disk_space.SpaceCheckedWriter(file, folder, self._disk_full_error).write
                file.flush()
                os.fsync(descriptor)
                self._publish(Path(name))
        finally:
            Path(name).unlink(missing_ok=True)
        # Some network and removable file systems cannot.
        with suppress(OSError):
            sync_folder(folder)

    def _publish(self, partial: Path) -> None:
        if not self._overwrite:
            # A link fails where a file has appeared meanwhile, and also on a file system that has none.
            with suppress(OSError):
                self.path.hardlink_to(partial)
                return
            if self.path.exists():
                raise Failure(f"{self.path} appeared meanwhile, and is left as it is.", "Name another file.")
        partial.replace(self.path)

    def _disk_full_error(self) -> Failure:
        return Failure(f"{self.path.parent} has no room for the backup.", "Free some space, or name a file elsewhere.")


def _remove_abandoned(folder: Path) -> None:
    """What a killed backup left. A live one locks its file before it writes."""
    for path in folder.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size:
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
