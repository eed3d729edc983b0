"""Amounts, periods, and what a rollback keeps."""

from datetime import date

import pytest

from portside.domain.budget import Budget, Spent, find_reached
from portside.domain.narrowing import keep_lower_caps
from portside.errors import UsageError
from portside.journal.spending import list_allowances
from portside.parsing.amounts import parse_dollars, parse_tokens
from tests.golden.samples import SANDBOX


def test_amounts_are_read_as_people_type_them():
    dollars = {"$5": 5, "5.00": 5, " 0.5 USD": 0.5, "5$": 5, "$.50": 0.5, "$1,200.50": 1200.5, "1k": 1000, "Off": 0}
    assert {raw: parse_dollars(raw, "--daily") for raw in dollars} == dollars
    millions = "2M", "2 m", "2,000,000", "2_000_000", "2\u202f000\u202f000", "2000k", "0.002B", "2 million tokens"
    assert {parse_tokens(raw, "--daily-tokens") for raw in millions} == {2_000_000}


def test_an_amount_that_could_be_misread_is_refused():
    for raw in ("", "0", ".50", "-5", "5,50", "0,500", "1.000", "0.001", "€5", "2M", "nan", "inf", "1e3", "9" * 400):
        with pytest.raises(UsageError, match="--daily needs"):
            parse_dollars(raw, "--daily")
    for raw in (" .50", "'.50'"):
        with pytest.raises(UsageError, match="--daily needs"):
            parse_dollars(raw, "--daily")
    for raw in (
        "500.000 Tokens",
        "'500.000'",
        "",
        "0",
        "-1",
        "1.5",
        "500.000",
        "1.000.000",
        "1,5M",
        "$5",
        "2MB",
        "9" * 400,
    ):
        with pytest.raises(UsageError, match="--daily-tokens needs"):
            parse_tokens(raw, "--daily-tokens")


def test_a_month_is_a_calendar_month_and_outlasts_a_day():
    days, budget = {"2026-11-30": Spent(50), "2026-12-01": Spent(8), "2026-12-30": Spent(2)}, Budget(2, 10)
    reached = find_reached(list_allowances(budget, days, date(2026, 12, 30)))
    assert (reached.period, reached.spent, reached.resets_on) == ("monthly", 10, "2027-01-01")
    assert find_reached(list_allowances(budget, days, date(2027, 1, 1))) is None


def test_a_rollback_keeps_each_cap_that_was_set_or_lowered():
    before, attempted = (SANDBOX.with_record(budget=each) for each in (Budget(5, 50, 0, 900), Budget(2, 80, 100, 0)))
    assert keep_lower_caps(before, attempted).record.budget == Budget(2, 50, 100, 900)
