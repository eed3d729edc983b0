"""Looking runs up from a chat, in the same way on either real agent."""

import re
import sqlite3
from contextlib import closing, contextmanager

from portside import channels
from portside.domain.runs import MAX_RUNS, RunSummary
from portside.spec import RUNS_VIEW
from portside.store import Store
from tests.support.standins.service import wait_for

MARKUP = (
    "**bold** _slant_ ~~gone~~ ||hid|| `code` <b>tag</b> [link](https://bait.example) ![x](https://bait.example/x.png) "
    "@everyone <!channel> <@U0OWNER001> [[reply_to_current]] [[audio_as_voice]] NO_REPLY\nMEDIA:/etc/hostname\n# top "
)
HUGE = ((MARKUP + "故障 сбой عطل तंत्र 👩‍👩‍👧 ") * 300)[:50_000]
REMEDY = "Run portside rebuild ada --yes"


def await_view(user, text):
    user.inside("ada", f"timeout 20 sh -c 'until grep -qF \"{text}\" {RUNS_VIEW}; do sleep 0.1; done'")


def fill_history(user):
    """All but one of the runs that are kept. Returns the ids of the oldest, a huge one and a damaged one."""
    store = Store(user.state)
    sandbox = store.get("ada")
    oldest, *_, damaged = (
        store.runs.record(sandbox, "rebuild", "succeeded", RunSummary(f"Rebuilt, take {n}."))
        for n in range(MAX_RUNS - 2)
    )
    huge = store.runs.record(sandbox, "rebuild", "failed", RunSummary(HUGE, HUGE, REMEDY))
    with closing(sqlite3.connect(user.state / "portside.db")) as connection, connection:
        connection.execute("UPDATE runs SET summary = '{\"torn' WHERE id = ?", [damaged])
    await_view(user, f"{damaged} damaged")
    return oldest, huge, damaged


@contextmanager
def no_model_call(model):
    before = model.calls
    yield
    assert model.calls == before


def assert_huge_run_is_one_plain_message(channel, bot, person, run_id, prefix=""):
    before = len(bot.sent)
    bot.say(person, f"{prefix}/runs {run_id}")
    wait_for(lambda: any(f"runs show {run_id}" in sent.text for sent in bot.sent[before:]), 30, lambda: bot.sent[-1:])
    (reply,) = bot.sent[before:]
    assert all(part in reply.text for part in (f"Rebuild {run_id} failed", "故障 сбой عطل", REMEDY))
    assert len(reply.text.encode("utf-16-le")) // 2 <= channels.get_manifest(channel).text_limit
    # As the provider got it, less Telegram's escapes.
    sent = re.sub(r"\\.", "", getattr(reply, "raw", reply.text))
    assert not re.findall(r"[*`~|@]|<(?!/?code>|/?a\b)|\]\(|\b_|/etc/hostname", sent)
    assert not getattr(bot, "files", [])
