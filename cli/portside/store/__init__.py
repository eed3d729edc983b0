"""Keeps the sandboxes' records and secret files. Each name loads at its first use, so that Tab stays quick."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from portside.store.database import complete_accounts as complete_accounts
    from portside.store.database import complete_names as complete_names
    from portside.store.database import complete_network_rules as complete_network_rules
    from portside.store.database import find_folder as find_folder
    from portside.store.foreign_sqlite import ForeignDatabase as ForeignDatabase
    from portside.store.idle_channels import reopen_idle_channels as reopen_idle_channels
    from portside.store.imports import IMPORT_REVISION as IMPORT_REVISION
    from portside.store.imports import ImportRecord as ImportRecord
    from portside.store.inspect import StoreFault as StoreFault
    from portside.store.inspect import StoreInspector as StoreInspector
    from portside.store.locks import file_lock as file_lock
    from portside.store.locks import is_locked as is_locked
    from portside.store.notices import DamagedSubscription as DamagedSubscription
    from portside.store.runs import RunLease as RunLease
    from portside.store.sandboxes import Store as Store
else:
    _MODULES = {
        "DamagedSubscription": "notices",
        "ForeignDatabase": "foreign_sqlite",
        "IMPORT_REVISION": "imports",
        "ImportRecord": "imports",
        "RunLease": "runs",
        "Store": "sandboxes",
        "StoreFault": "inspect",
        "StoreInspector": "inspect",
        "complete_accounts": "database",
        "complete_names": "database",
        "complete_network_rules": "database",
        "file_lock": "locks",
        "find_folder": "database",
        "is_locked": "locks",
        "reopen_idle_channels": "idle_channels",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(name)
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
