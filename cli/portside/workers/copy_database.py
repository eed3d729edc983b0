"""The short-lived process that copies a large database, so that no command waits for that."""

import os

from portside.paths import state_home
from portside.store import backups
from portside.store.database import Database

if __name__ == "__main__":
    os.nice(10)
    backups.save_last_good(Database(state_home()), now=True)
