"""NemoClaw's state folder. No file names its generation, and one can mix them, so each row is read by its shape."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from portside.doctor.importers.base import Candidate, Importer, Remark, Unusable
from portside.doctor.importers.nemoclaw.root import CREDENTIALS, REGISTRY, SESSION, Root
from portside.doctor.importers.reading import read_json
from portside.errors import Failure

_LEFT_BEHIND = (
    "The agent's memory, conversations, workspace and WhatsApp link are inside NemoClaw's sandbox, "
    "and do not come along."
)


class NemoClaw(Importer):
    name = "NemoClaw"

    def usual_places(self, variables: Mapping[str, str]) -> list[Path]:
        return [Path(variables.get("HOME") or Path.home()) / ".nemoclaw"]

    def locate(self, path: Path) -> Path | None:
        if path.is_dir():
            return path.resolve() if _roots(path) else None
        if path.name in (REGISTRY, SESSION, CREDENTIALS):
            return self.locate(path.parent)
        return path.resolve() if _is_registry(path) else None

    def read(self, source: Path, variables: Mapping[str, str]) -> Iterator[Candidate | Unusable]:
        registries = [root / REGISTRY for root in _roots(source)] if source.is_dir() else [source]
        found = False
        for registry in registries:
            for item in Root(registry).read():
                found |= isinstance(item, Candidate)
                yield item
        if found:
            yield Unusable(None, Remark("warning", _LEFT_BEHIND))


def _roots(folder: Path) -> list[Path]:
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


IMPORTER = NemoClaw()
