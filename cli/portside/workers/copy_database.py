"""Copies a large database, so that no command has to wait for the copy."""

import os

from portside.paths import state_home
from portside.store import backups
from portside.store.database import Database


def main() -> None:
    os.nice(10)
    backups.save_last_good(Database(state_home()), now=True)
