"""Spending on any days, against a cap: the verdict is that of whole cents, and a copied row is counted once."""

import struct
from datetime import date, timedelta

from portside.domain.budget import Budget, DaySpent, Spent, find_reached, sum_by_day
from portside.journal.spending import list_allowances

# Today as days after 2024 began, the daily and monthly caps in cents, and then those in tokens.
_HEAD = struct.Struct(">5H")
# A call's source, how many days ago it was made, its cents and its tokens.
_CALL = struct.Struct("4B")
SEEDS = [
    _HEAD.pack(59, 100, 0, 0, 0) + _CALL.pack(0, 0, 10, 1) * 10,
    _HEAD.pack(365, 5, 20, 0, 9) + _CALL.pack(0, 0, 5, 4) + _CALL.pack(1, 30, 15, 4) + _CALL.pack(1, 31, 99, 9),
    _HEAD.pack(30, 100, 101, 3, 0) + _CALL.pack(0, 0, 99, 2) + _CALL.pack(0, 1, 1, 2),
]


def feed(data):
    if len(data) < _HEAD.size:
        return
    (offset, *caps), rest = _HEAD.unpack_from(data), data[_HEAD.size : 400]
    today, calls = date(2024, 1, 1) + timedelta(offset), list(_CALL.iter_unpack(rest[: len(rest) // 4 * 4]))
    totals, rows = {}, []
    for source, age, cents, tokens in calls:
        key = str(source), str(today - timedelta(age))
        totals[key] = totals.get(key, Spent()) + Spent(cents / 100, tokens)
        rows.append(DaySpent(*key, totals[key]))
    budget = Budget(caps[0] / 100, caps[1] / 100, *caps[2:])
    in_day, in_month = ([each for each in calls if each[1] < days] for days in (1, today.day))
    exact = [sum(each[column] for each in period) for column in (2, 3) for period in (in_day, in_month)]
    reached = [0 < cap <= spent for cap, spent in zip(caps, exact, strict=True)]
    next_month = next(day for count in range(1, 32) if (day := today + timedelta(count)).day == 1)
    resets_on = str(next_month) if any(reached[1::2]) else str(today + timedelta(1)) if any(reached) else None
    for copies in (rows, rows[::-1] + rows[::2]):
        allowances = list_allowances(budget, sum_by_day(copies), today)
        assert [allowances[index].is_reached for index in (0, 2, 1, 3)] == reached
        stop = find_reached(allowances)
        assert (stop and stop.resets_on) == resets_on
