"""Finds old installs and reads them. Nothing is written."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from portside.errors import Failure
from portside.legacy.importers import list_importers
from portside.legacy.importers.base import ImportCandidate, Importer, ImportNote, UnusableItem
from portside.redact import register_secret
from portside.services import Services


@dataclass(frozen=True)
class ImportSource:
    importer: Importer
    path: Path

    def read(self, env: Mapping[str, str]) -> Iterator[ImportCandidate | UnusableItem]:
        try:
            for item in self.importer.read(self.path, env):
                for secret in item.secrets if isinstance(item, ImportCandidate) else ():
                    register_secret(secret)
                yield item
        except (Failure, OSError) as error:
            yield UnusableItem(None, ImportNote("failed", describe_error(error)))

    def derive_id(self, candidate: ImportCandidate) -> str:
        origin = os.fsencode(candidate.source or self.path) + b"\0" + candidate.key.encode(errors="surrogatepass")
        return hashlib.sha256(origin).hexdigest()[:12]


def describe_error(error: Failure | OSError) -> str:
    if isinstance(error, Failure):
        return error.text
    where = f": {error.filename}" if error.filename else ""
    return f"{error.strerror or error}{where}. Check the disk's free space and the permissions there."


def find_default_sources(env: Mapping[str, str]) -> list[ImportSource]:
    found = {}
    for importer in list_importers():
        for place in importer.list_default_paths(env):
            # A folder that this user cannot read is not this user's install.
            with suppress(OSError):
                if path := importer.locate(place):
                    found[importer.name, path] = ImportSource(importer, path)
    return list(found.values())


def find_sources(named: Path | None, env: Mapping[str, str]) -> list[ImportSource]:
    if named is None:
        if sources := find_default_sources(env):
            return sources
        places = dict.fromkeys(str(place) for each in list_importers() for place in each.list_default_paths(env))
        raise Failure(f"Found no install to import in {', '.join(places)}.", "Name its folder with --from.")
    remedy = "Give --from the old install's folder, or its main file."
    if not named.exists():
        raise Failure(f"There is nothing at {named}.", remedy)
    if sources := [ImportSource(each, path) for each in list_importers() if (path := each.locate(named))]:
        return sources
    raise Failure(f"{named} is not an install of {' or '.join(each.name for each in list_importers())}.", remedy)


def find_unimported(services: Services, env: Mapping[str, str]) -> list[Path]:
    """Return the sources in the usual places that hold a sandbox not yet imported, or cannot be read."""
    sources = find_default_sources(env)
    records = services.store.imports.read_records() if sources else {}
    done = {key for key, record in records.items() if record.committed}

    def is_pending(source: ImportSource, item: ImportCandidate | UnusableItem) -> bool:
        return source.derive_id(item) not in done if isinstance(item, ImportCandidate) else item.note.kind == "failed"

    return [source.path for source in sources if any(is_pending(source, item) for item in source.read(env))]
