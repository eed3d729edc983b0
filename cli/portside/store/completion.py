"""Sandbox names for shell completion, which cannot afford to load the rest of the store."""

from pathlib import Path

from portside.store.database import Database

_QUERY = "SELECT name FROM sandboxes WHERE name >= :prefix AND name < :prefix || '~' ORDER BY name LIMIT 200"


def complete_names(home: Path, prefix: str) -> list[str]:
    database = Database(home)
    if not database.exists():
        return []
    with database.reading() as connection:
        return [name for (name,) in connection.execute(_QUERY, {"prefix": prefix})]
