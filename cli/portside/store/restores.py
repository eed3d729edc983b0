"""Restores and imports under way. Each is noted before its files are written, so that a kill's remains are found."""

import json
from dataclasses import asdict
from pathlib import Path

from portside.files import private_folder, write_private
from portside.plan.sandbox import Berth


class Restores:
    """The caller holds the imports' lock."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "restoring"

    def announce(self, sandbox_id: str, berth: Berth) -> None:
        write_private(private_folder(self._folder) / sandbox_id, json.dumps(asdict(berth)).encode())

    def announced(self) -> dict[str, Berth]:
        """The engine of each, by sandbox id."""
        return {path.name: _berth(path.read_text()) for path in self._folder.glob("[0-9a-z]*")}

    def forget(self, sandbox_id: str) -> None:
        (self._folder / sandbox_id).unlink()


def _berth(text: str) -> Berth:
    """Earlier releases noted the engine's name alone."""
    return Berth.from_json(json.loads(text)) if text.startswith("{") else Berth(text)
