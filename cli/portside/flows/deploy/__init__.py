"""Gets a stored sandbox running on an engine: install, start, stop, apply a change, upgrade, snapshot and move."""
