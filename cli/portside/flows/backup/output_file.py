"""Writes the backup file atomically, so that it is either complete or absent."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from portside.errors import Failure, UsageError
from portside.files import sync_folder
from portside.flows.core.context import Context
from portside.flows.core.shared_paths import refuse_shared
from portside.flows.deploy.home_capture import SpaceCheckedWriter

_PREFIX, _SUFFIX = ".portside-backup-", ".partial"


def expand_home(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for an unknown user)


def check_destination(context: Context, path: Path, folder: Path) -> None:
    """Raise unless a backup may go to this real path. `folder` is the nearest one that exists."""
    if not os.access(folder, os.W_OK | os.X_OK):
        raise UsageError("You may not write in that folder.", "Name another place.", detail=str(folder))
    if path.is_relative_to(context.services.store.home):
        raise UsageError("The path is in Portside's own state.", "Name another place.", detail=str(path))


class OutputFile:
    def __init__(self, context: Context, file: str, sandbox_name: str) -> None:
        """Check the path, before anything is copied."""
        expanded = expand_home(file)
        self.path = path = Path(os.path.realpath(expanded))
        if file.endswith("/") or (expanded.exists() and not expanded.is_file()):
            raise UsageError(
                "The path is a folder or a device.", "Name a file, such as ada.backup.", detail=str(expanded)
            )
        if not path.parent.is_dir():
            raise UsageError("There is no such folder.", "Make it, or name a file elsewhere.", detail=str(path.parent))
        check_destination(context, path, path.parent)
        refuse_shared(context.services, path, f"{sandbox_name}'s backup", [sandbox_name])
        self._overwrite = path.exists()
        if self._overwrite:
            remedy = "Name another file, or add --yes to replace it."
            context.require_consent(f"{path} already exists.", "Replace it?", remedy)

    @contextmanager
    def open(self) -> Iterator[Callable[[bytes], None]]:
        folder = self.path.parent
        remedy = "Free some space, or name a file elsewhere."
        disk_full = Failure("The disk has no room for the backup.", remedy, detail=f"The folder is {folder}.")
        _remove_abandoned(folder)
        descriptor, name = tempfile.mkstemp(_SUFFIX, _PREFIX, folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)
                yield SpaceCheckedWriter(file, folder, disk_full).write
                file.flush()
                os.fsync(descriptor)
                self._publish(Path(name))
        finally:
            Path(name).unlink(missing_ok=True)
        # Some network and removable file systems cannot sync a folder.
        with suppress(OSError):
            sync_folder(folder)

    def _publish(self, partial: Path) -> None:
        if not self._overwrite:
            # Linking fails if a file has appeared meanwhile, and also on a file system without hard links.
            with suppress(OSError):
                self.path.hardlink_to(partial)
                return
            if self.path.exists():
                raise Failure("A file of that name appeared meanwhile.", "Name another file.", detail=str(self.path))
        partial.replace(self.path)


def _remove_abandoned(folder: Path) -> None:
    """Delete the partial files of killed backups. A running backup locks its file before it writes."""
    for path in folder.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size:
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
