"""The short-lived process that copies a large database, so that no command waits for that."""

import os

from portside.places import state_home
from portside.store.database import Database

if __name__ == "__main__":
    os.nice(10)
    Database(state_home()).keep_good_copy(now=True)
