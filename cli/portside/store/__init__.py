"""The only code that touches SQLite or the secret files. Each name loads at its first use, so that Tab stays quick."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from portside.store.checkup import Checkup as Checkup
    from portside.store.checkup import StoreFault as StoreFault
    from portside.store.foreign import ForeignDatabase as ForeignDatabase
    from portside.store.imports import UNTOUCHED as UNTOUCHED
    from portside.store.imports import Receipt as Receipt
    from portside.store.names import names_starting as names_starting
    from portside.store.notices import DamagedChoice as DamagedChoice
    from portside.store.registry import Store as Store
    from portside.store.runs import Lease as Lease
else:
    _HOMES = {
        "Checkup": "checkup",
        "DamagedChoice": "notices",
        "ForeignDatabase": "foreign",
        "Lease": "runs",
        "Receipt": "imports",
        "Store": "registry",
        "StoreFault": "checkup",
        "UNTOUCHED": "imports",
        "names_starting": "names",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(name)
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
