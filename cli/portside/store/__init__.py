"""The only code that touches SQLite or the secret files."""

from portside.store.foreign import ForeignDatabase
from portside.store.registry import Store

__all__ = ["ForeignDatabase", "Store"]
