"""One module or folder for each legacy source, holding an `IMPORTER`. Nothing outside reads a legacy field."""

import pkgutil
from importlib import import_module

from portside.legacy.importers.base import Importer


def list_importers() -> list[Importer]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [module.IMPORTER for module in modules if hasattr(module, "IMPORTER")]
