"""The only code that touches SQLite or the secret files."""

from portside.store.checkup import Checkup, StoreFault
from portside.store.foreign import ForeignDatabase
from portside.store.imports import UNTOUCHED, Receipt
from portside.store.notices import DamagedChoice
from portside.store.registry import Store
from portside.store.runs import Lease

__all__ = ["UNTOUCHED", "Checkup", "DamagedChoice", "ForeignDatabase", "Lease", "Receipt", "Store", "StoreFault"]
