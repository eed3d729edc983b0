"""Restores and imports under way. Each is noted before its files are written, so that a kill's remains are found."""

import json
from dataclasses import asdict
from pathlib import Path

from portside.domain.sandbox import EngineTarget
from portside.files import make_private_dir, write_private


class PendingRestores:
    """The caller holds the imports' lock."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "restoring"

    def mark_pending(self, sandbox_id: str, target: EngineTarget) -> None:
        write_private(make_private_dir(self._folder) / sandbox_id, json.dumps(asdict(target)).encode())

    def list_pending(self) -> dict[str, EngineTarget]:
        """The engine of each, by sandbox id."""
        return {path.name: _parse_target(path.read_text()) for path in self._folder.glob("[0-9a-z]*")}

    def clear(self, sandbox_id: str) -> None:
        (self._folder / sandbox_id).unlink()


def _parse_target(text: str) -> EngineTarget:
    """Earlier releases noted the engine's name alone."""
    return EngineTarget.from_json(json.loads(text)) if text.startswith("{") else EngineTarget(text)
