"""Restores under way. Each is noted before its files are written, so that what a kill leaves can be found."""

from pathlib import Path

from portside.files import private_folder, write_private


class Restores:
    """The caller holds the imports' lock."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "restoring"

    def announce(self, sandbox_id: str, engine_id: str) -> None:
        write_private(private_folder(self._folder) / sandbox_id, engine_id.encode())

    def announced(self) -> dict[str, str]:
        """The engine of each, by sandbox id."""
        return {path.name: path.read_text() for path in self._folder.glob("[0-9a-z]*")}

    def forget(self, sandbox_id: str) -> None:
        (self._folder / sandbox_id).unlink()
