from portside.domain.sandbox import Snapshot
from portside.domain.snapshot_history import MAX_SNAPSHOTS, add_snapshot, find_previous


class History:
    def __init__(self):
        self.snapshots, self.version = (), "1"

    def rebuild(self, version=None, rolled_back_to=0):
        number = self.snapshots[-1].number + 1 if self.snapshots else 1
        taken = Snapshot(number, self.version, "", rolled_back_to=rolled_back_to)
        self.version = version or self.version
        self.snapshots = add_snapshot(self.snapshots, taken, self.version)

    def roll_back(self, to=None):
        target = next(each for each in self.snapshots if each.number == to) if to else find_previous(self.snapshots)
        self.rebuild(target.agent_version, target.number)
        return target.number


def test_each_rollback_goes_one_rebuild_further_and_stops_at_the_earliest():
    history = History()
    for _ in range(3):
        history.rebuild()
    assert [history.roll_back() for _ in range(3)] == [3, 2, 1]
    for _ in range(5):
        assert find_previous(history.snapshots) is None
        history.roll_back(to=1)


def test_what_a_row_of_rollbacks_discarded_lasts_as_long_as_one_rebuilds_snapshot():
    history = History()
    history.rebuild()
    for _ in range(5):
        history.roll_back(to=1)
    assert [each.number for each in history.snapshots] == [1, 2, 3, 4, 5, 6]
    for _ in range(MAX_SNAPSHOTS - 1):
        history.rebuild()
    assert [each.number for each in history.snapshots] == [2, 3, 4, 5, 6, 7, 8]
    history.rebuild()
    assert [each.number for each in history.snapshots] == [7, 8, 9]


def test_a_rollback_that_was_taken_back_is_as_if_it_never_was():
    history = History()
    history.rebuild("2")
    history.rebuild()
    assert [history.roll_back(), history.roll_back(to=3), history.roll_back(), history.roll_back()] == [2, 3, 2, 1]


def test_a_rebuild_that_was_undone_is_passed_over():
    history = History()
    history.rebuild()
    history.rebuild()
    history.roll_back()
    history.rebuild("2")
    history.snapshots = (Snapshot(1, "1", ""), *history.snapshots)
    assert [history.roll_back(), history.roll_back()] == [4, 1]


def test_only_upgrades_prune_the_last_snapshot_of_a_version():
    history = History()
    for version in "234":
        history.rebuild(version)
    for _ in range(10):
        history.rebuild()
    assert [each.agent_version for each in history.snapshots] == [*"123444"]
    history.rebuild("5")
    assert [each.agent_version for each in history.snapshots] == [*"23444"]
