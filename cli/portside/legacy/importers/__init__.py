"""One package with an `IMPORTER` for each program that Portside imports from. No other code reads their formats.

The modules beside those packages hold what the importers share. `base.py` has their interface.

A source is one install on disk. A candidate is a sandbox that a source would become. A note is a line of the report.
"""

import pkgutil
from importlib import import_module

from portside.legacy.importers.base import Importer


def list_importers() -> list[Importer]:
    return [import_module(f"{__name__}.{each.name}").IMPORTER for each in pkgutil.iter_modules(__path__) if each.ispkg]
