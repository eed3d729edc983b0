"""Records each restore or import before its files are written, so that what a kill leaves behind can be found."""

import json
from pathlib import Path

from portside import codec
from portside.domain.sandbox import EngineTarget
from portside.files import make_private_dir, write_private


class PendingRestores:
    """The caller holds the imports' lock."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "restoring"

    def mark_pending(self, sandbox_id: str, target: EngineTarget) -> None:
        write_private(make_private_dir(self._folder) / sandbox_id, json.dumps(codec.encode(target)).encode())

    def list_pending(self) -> dict[str, EngineTarget]:
        """Return the engine of each pending restore, by sandbox id."""
        paths = self._folder.glob("[0-9a-z]*")
        return {path.name: codec.decode(EngineTarget, json.loads(path.read_bytes())) for path in paths}

    def clear(self, sandbox_id: str) -> None:
        (self._folder / sandbox_id).unlink()
