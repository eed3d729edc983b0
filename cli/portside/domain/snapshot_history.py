"""Decides which snapshots are kept, and which one a rollback returns to. Lists are oldest first."""

from collections.abc import Sequence
from itertools import groupby

from portside.domain.sandbox import Snapshot

MAX_SNAPSHOTS = 3


def add_snapshot(earlier: Sequence[Snapshot], new: Snapshot, version_in_use: str) -> tuple[Snapshot, ...]:
    """Return the newest few, and the last one of each of the latest other versions. A rollback prunes nothing."""
    snapshots = (*earlier, new)
    if new.rolled_back_to:
        return snapshots
    of_rebuilds = [each for each in snapshots if not each.rolled_back_to]
    of_rollbacks = [each for each in snapshots if each.rolled_back_to]
    # Rollbacks in a row count as one, since the first of them holds what the user began with.
    groups = [list(same) for _, same in groupby(snapshots, lambda each: 0 if each.rolled_back_to else each.number)]
    kept = [each for group in groups[-MAX_SNAPSHOTS:] for each in group]
    for kind in (of_rebuilds, of_rollbacks):
        last = {each.agent_version: each for each in kind if each.agent_version != version_in_use}
        kept += sorted(last.values(), key=lambda each: each.number)[-MAX_SNAPSHOTS:]
    return tuple(each for each in snapshots if each in kept)


def find_previous(snapshots: Sequence[Snapshot]) -> Snapshot | None:
    """Return the snapshot of the last rebuild that no rollback has undone."""
    below = snapshots[-1].number + 1
    for snapshot in reversed(snapshots):
        if snapshot.number < below:
            if not snapshot.rolled_back_to:
                return snapshot
            below = snapshot.rolled_back_to
    return None
