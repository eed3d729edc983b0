"""NemoClaw's state folder. No file names its generation, and one can mix them, so each row is read by its shape."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from portside.errors import Failure
from portside.legacy.importers.base import ImportCandidate, Importer, ImportNote, UnusableItem
from portside.legacy.importers.nemoclaw.state_dir import CREDENTIALS, REGISTRY, SESSION, NemoClawStateDir
from portside.legacy.importers.reading import read_json

_NOT_IMPORTED_NOTE = (
    "The agent's memory, conversations, workspace and WhatsApp link are inside NemoClaw's sandbox, "
    "and do not come along."
)


class NemoClawImporter(Importer):
    name = "NemoClaw"

    def list_default_paths(self, env: Mapping[str, str]) -> list[Path]:
        return [Path(env.get("HOME") or Path.home()) / ".nemoclaw"]

    def locate(self, path: Path) -> Path | None:
        if path.is_dir():
            return path.resolve() if _find_state_dirs(path) else None
        if path.name in (REGISTRY, SESSION, CREDENTIALS):
            return self.locate(path.parent)
        return path.resolve() if _is_registry(path) else None

    def read(self, source: Path, env: Mapping[str, str]) -> Iterator[ImportCandidate | UnusableItem]:
        registries = [root / REGISTRY for root in _find_state_dirs(source)] if source.is_dir() else [source]
        found = False
        for registry in registries:
            for item in NemoClawStateDir(registry).read():
                found |= isinstance(item, ImportCandidate)
                yield item
        if found:
            yield UnusableItem(None, ImportNote("warning", _NOT_IMPORTED_NOTE))


def _find_state_dirs(folder: Path) -> list[Path]:
    """Each gateway on another port has a state folder of its own."""
    folders = [folder, *sorted(folder.glob("gateways/*"))]
    held = (each for each in folders if any(os.path.lexists(each / name) for name in (REGISTRY, SESSION)))
    return list(dict.fromkeys(each.resolve() for each in held))


def _is_registry(path: Path) -> bool:
    """A copy under another name."""
    try:
        document = read_json(path)
    except Failure:
        return False
    return isinstance(document, dict) and isinstance(document.get("sandboxes"), dict)


IMPORTER = NemoClawImporter()
