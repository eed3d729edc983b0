"""Finds old installs and reads them. Nothing is written."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from portside.doctor.importers import importers
from portside.doctor.importers.base import Candidate, Importer, Remark, Unusable
from portside.errors import Failure
from portside.redact import remember
from portside.supervisor.site import Site


@dataclass(frozen=True)
class Source:
    importer: Importer
    path: Path

    def read(self, variables: Mapping[str, str]) -> Iterator[Candidate | Unusable]:
        try:
            for item in self.importer.read(self.path, variables):
                for secret in item.secrets if isinstance(item, Candidate) else ():
                    remember(secret)
                yield item
        except (Failure, OSError) as error:
            yield Unusable(None, Remark("failed", reason(error)))

    def local_id(self, candidate: Candidate) -> str:
        origin = os.fsencode(candidate.source or self.path) + b"\0" + candidate.key.encode(errors="surrogatepass")
        return hashlib.sha256(origin).hexdigest()[:12]


def reason(error: Failure | OSError) -> str:
    if isinstance(error, Failure):
        return error.text
    where = f": {error.filename}" if error.filename else ""
    return f"{error.strerror or error}{where}. Check the disk's free space and the permissions there."


def in_usual_places(variables: Mapping[str, str]) -> list[Source]:
    found = {}
    for importer in importers():
        for place in importer.usual_places(variables):
            # A place that this user may not look into is no install of theirs.
            with suppress(OSError):
                if path := importer.locate(place):
                    found[importer.name, path] = Source(importer, path)
    return list(found.values())


def find(named: Path | None, variables: Mapping[str, str]) -> list[Source]:
    if named is None:
        if sources := in_usual_places(variables):
            return sources
        places = dict.fromkeys(str(place) for each in importers() for place in each.usual_places(variables))
        raise Failure(f"Found no install to import in {', '.join(places)}.", "Name its folder with --from.")
    if not named.exists():
        raise Failure(f"There is nothing at {named}.", "Give --from the old install's folder, or its main file.")
    if sources := [Source(each, path) for each in importers() if (path := each.locate(named))]:
        return sources
    raise Failure(
        f"{named} is not an install of {' or '.join(each.name for each in importers())}.",
        "Give --from the old install's folder, or its main file.",
    )


def not_imported(site: Site, variables: Mapping[str, str]) -> list[Path]:
    """The sources in the usual places that hold a sandbox not yet imported, or cannot be read."""
    sources = in_usual_places(variables)
    landed = {key for key, receipt in site.store.imports.receipts().items() if receipt.landed} if sources else set()

    def waits(source: Source, item: Candidate | Unusable) -> bool:
        return source.local_id(item) not in landed if isinstance(item, Candidate) else item.remark.kind == "failed"

    return [source.path for source in sources if any(waits(source, item) for item in source.read(variables))]
