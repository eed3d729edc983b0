"""Gets a stored sandbox running on an engine: install, start, stop, apply a change, upgrade, snapshot and move.

A job (`UpgradeJob`) is a rebuild or rollback that is under way. Its trial is the time in which the new agent runs but
may still be withdrawn. An agent has served once it may have answered somebody.
"""
