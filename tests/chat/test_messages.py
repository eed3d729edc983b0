"""Notices, and the answers to `/runs`."""

import html
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from portside import channels
from portside.chat import messages
from portside.chat.truncate import escaped_length, trim
from portside.commands import run as portside
from portside.domain.runs import NoticeDelivery, Run, RunSummary

MANIFESTS = channels.load_manifests()
REMEDY = "Copy the token from https://a.example/apps, then run `portside channels rotate ada slack`."
RUN = Run(
    "3fa9c2d1", "ada", "doctor", "failed", True, 1, 2, RunSummary("1 error.", "Slack rejected the token.", REMEDY)
)
CLUSTERS = ["a", "中", "e\u0301\u0323", "👩🏽‍👩‍👧", "🇳🇴", "🇯🇵", "1️⃣", "क्षि", "น้ำ", "\u1112\u1161\u11ab", "بّ", "&", "."]


def view_of(*runs, **changes):
    facts = messages.RunsViewInput("ada", runs, None, ["telegram"], MANIFESTS, lambda seconds: f"at {seconds}")
    return messages.build_view(replace(facts, **changes))


def replies_of(*runs, **changes):
    return view_of(*runs, **changes)["replies"][0]


def texts_in(replies):
    return [text for each in replies.values() for text in (each.values() if isinstance(each, dict) else [each])]


def fits(text, manifest):
    forms = (html.escape(text).replace("\n", "<br>"), re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text))
    sizes = [len(f.encode()) if manifest.text_unit == "utf-8" else len(f.encode("utf-16-le")) // 2 for f in forms]
    return max(sizes) <= manifest.text_limit


@pytest.mark.parametrize(
    ("summary", "sent"),
    [
        (RunSummary("It failed.", "Our reason.", "Retry.", "private words"), ["It failed.", "Our reason.", "Retry."]),
        (RunSummary("It failed.", "private words", "private step", unsplit=True), ["It failed."]),
    ],
)
def test_a_chat_gets_no_detail_and_only_the_outcome_of_an_unsplit_run(summary, sent):
    run = replace(RUN, summary=summary)
    notice, replies = messages.format_notice(run, MANIFESTS["telegram"]), replies_of(run)
    assert all(part in notice and part in replies["runs"][run.id] for part in sent)
    assert "private" not in notice + str(replies)
    assert "private words" in summary.cause


def test_a_notice_has_the_outcome_the_cause_and_the_next_step():
    assert messages.format_notice(RUN, MANIFESTS["telegram"]).splitlines() == [
        "Portside, ada: doctor 3fa9c2d1 failed.",
        "Outcome: 1 error.",
        "Cause: Slack rejected the token.",
        'Next: Copy the token from https://a.example/apps, then run "portside channels rotate ada slack".',
        "In a shell: portside runs show 3fa9c2d1",
        "From here: /runs 3fa9c2d1",
    ]


def test_a_delivery_shows_only_its_result():
    deliveries = (
        NoticeDelivery("ada", "slack", "failed", 3, "invalid_auth"),
        NoticeDelivery("ada", "telegram", "sent", 3),
    )
    text = replies_of(replace(RUN, deliveries=deliveries))["runs"][RUN.id]
    assert "\nNotice: Slack failed, Telegram sent.\n" in text
    assert "invalid" not in text


@pytest.mark.parametrize("channel", MANIFESTS)
@pytest.mark.parametrize("unit", ["word & ", "漢字", "مرحبا ", "क्षि", "👩🏽‍👩‍👧", "."], ids=ascii)
def test_a_huge_summary_fits_and_costs_neither_remedy_nor_hint(channel, unit):
    huge, manifest = (unit * 50_000)[:50_000], MANIFESTS[channel]
    run = replace(RUN, summary=RunSummary(huge, huge, REMEDY))
    notice, replies = messages.format_notice(run, manifest), replies_of(run, active=[channel])
    for text, hint in ((notice, "/runs 3fa9c2d1"), (replies["runs"][run.id], "portside runs show 3fa9c2d1")):
        assert fits(text, manifest)
        assert text.endswith(hint)
        assert REMEDY.replace("`", '"') in text
        assert f"Outcome: {unit}" in text
        assert f"Cause: {unit}" in text


def test_the_first_replies_fit_every_channel_and_a_roomier_one_gets_more():
    long_remedy = "Do this. " * 300
    runs = [replace(RUN, id=f"{n:08x}", summary=RunSummary("&中" * 900, "why " * 900, long_remedy)) for n in range(12)]
    view = view_of(*runs, active=list(MANIFESTS), sandbox="a" * 63)
    for channel, manifest in MANIFESTS.items():
        for replies in (view["replies"][0], view["replies"][view["channels"][channel]]):
            assert all(fits(text, manifest) for text in texts_in(replies))
            assert replies["list"].endswith("or /runs status.")
            assert len(replies["list"].splitlines()) == 12
    assert view["replies"][0]["runs"]["00000000"].endswith("…\nEvery step, in a shell:\nportside runs show 00000000")
    assert long_remedy.strip() in view["replies"][view["channels"]["telegram"]]["runs"]["00000000"]
    assert len(view_of(RUN, active=list(MANIFESTS))["replies"]) == 1


@given(st.lists(st.sampled_from(CLUSTERS), max_size=30), st.integers(1, 60))
def test_trimming_keeps_each_character_whole(clusters, room):
    text = "".join(clusters)
    trimmed = trim(text, room)
    if escaped_length(text) <= room:
        assert trimmed == text
    else:
        starts = ["".join(clusters[:count]) + "…" for count in range(len(clusters))]
        assert trimmed == [start for start in starts if escaped_length(start) <= room][-1]


def test_the_list_has_ten_rows_and_the_oldest_id_resolves():
    replies = replies_of(*(replace(RUN, id=f"{n:08x}") for n in range(100)))
    heading, *rows, _ = replies["list"].splitlines()
    assert heading == "Runs of ada, the latest 10 of 100:"
    assert rows == [f"{n:08x} doctor failed, at 1: 1 error." for n in range(10)]
    assert replies["runs"][f"{99:08x}"].startswith("Doctor 00000063 failed.\nStarted at 1, ended at 2.")


def test_damage_gets_a_plain_answer():
    damaged = replace(RUN, status="damaged")
    replies = replies_of(damaged, replace(damaged, id="@everyone"))
    assert replies["list"].splitlines()[1:3] == ["3fa9c2d1 damaged", "One is damaged"]
    assert list(replies["runs"]) == [RUN.id]
    assert replies["runs"][RUN.id].startswith("The record of run 3fa9c2d1 is damaged")
    replies = replies_of(runs=None)
    assert all("cannot be read" in replies[key] for key in ("list", "status", "unknown"))


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        (None, "portside notify set ada CHANNEL"),
        ((), "Notices are off."),
        ("damaged", "cannot be read"),
        (("telegram", "slack"), "Notices go to Telegram, Slack (not active, so silent)."),
    ],
)
def test_status_says_what_is_under_way_and_where_notices_go(choice, words):
    text = replies_of(replace(RUN, id="00000001", status="running"), RUN, subscription=choice)["status"]
    assert text.startswith("Under way for ada:\n00000001 doctor running, at 1\n")
    assert words in text
    assert RUN.id not in text
    assert replies_of(RUN)["status"].startswith("Nothing is under way")


def test_asking_for_a_change_gets_a_command_that_exists(capsys):
    for word, text in replies_of()["actions"].items():
        assert "cannot start or change anything" in text
        assert not re.fullmatch("[0-9a-f]+", word)
        program, *arguments = text.splitlines()[-1].split()
        assert program == "portside"
        command = " ".join(each for each in arguments if each not in ("ada", "CHANNEL") and each[0] != "-")
        assert portside([*command.split(), "--help"]) == 0
        usage = capsys.readouterr().out
        assert all(each in usage for each in arguments if each not in ("ada", "CHANNEL"))
