"""Imports NemoClaw's state folder. Its files have no format version and can mix formats, so rows are read by shape."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from portside.errors import Failure
from portside.legacy.importers.base import ImportCandidate, Importer, UnusableItem
from portside.legacy.importers.reading import get_home, read_json
from portside.parsing.json_fields import get_dict

REGISTRY = "sandboxes.json"
SESSION = "onboard-session.json"
CREDENTIALS = "credentials.json"


class NemoClawImporter(Importer):
    name = "NemoClaw"

    def list_default_paths(self, env: Mapping[str, str]) -> list[Path]:
        return [get_home(env) / ".nemoclaw"]

    def locate(self, path: Path) -> Path | None:
        if path.is_dir():
            return path.resolve() if _find_state_dirs(path) else None
        if path.name in (REGISTRY, SESSION, CREDENTIALS):
            return self.locate(path.parent)
        return path.resolve() if _is_registry(path) else None

    def read(self, source: Path, env: Mapping[str, str]) -> Iterator[ImportCandidate | UnusableItem]:
        from portside.legacy.importers.nemoclaw.state_dir import NemoClawStateDir

        registries = [root / REGISTRY for root in _find_state_dirs(source)] if source.is_dir() else [source]
        for registry in registries:
            yield from NemoClawStateDir(registry).read()


def _find_state_dirs(folder: Path) -> list[Path]:
    """Return the state folders: the main one, and one for each gateway on another port."""
    folders = [folder, *sorted(folder.glob("gateways/*"))]
    in_use = (path for path in folders if any(os.path.lexists(path / name) for name in (REGISTRY, SESSION)))
    return list(dict.fromkeys(path.resolve() for path in in_use))


def _is_registry(path: Path) -> bool:
    """Return True if the file has a registry's shape, whatever its name."""
    try:
        return isinstance(get_dict(read_json(path)).get("sandboxes"), dict)
    except Failure:
        return False


IMPORTER = NemoClawImporter()
