"""What a run's text loses on its way to a chat, and what it keeps."""

import ast
import re
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import portside
from portside import redact
from portside.bwrap import host
from portside.chat import sanitize
from portside.chat.sanitize import sanitize_remedy, sanitize_summary

MARKDOWN = MarkdownIt("commonmark").enable(["strikethrough", "table"])
# Mentions, the providers' own markup, and what OpenClaw and Hermes act on in a reply.
ACTED_ON = re.compile(
    r"@(?!BotFather)|[<*~|`\[\]\\\u2500-\u259f]|(?i:MEDIA:|NO_REPLY|HEARTBEAT_OK|tg://|file:/|matrix\.to/)"
    r"|(?<![/:\w.])/(?:[\w.-]+/)*[\w.-]+\.png\b"
)
PIECES = [
    *"*_~`|<>[]()!#&\\/:@-=+.\"' \n\t\r\0\u200b\u200d\u202e\u2028\ud83d\u2502a1é中",
    *("**", "__", "```", "\n  ", "\n# ", "\n> ", "\n1. ", "\n---", "&lt;", "&#64;", "[a](https://e.example)"),
    *("@everyone", "<!channel>", "<@U1>", "@room", "<at>Al</at>", "tg://user?id=1", "https://matrix.to/#/@a:b"),
    *("MEDIA", "MEDIA:", "media:", "[[reply_to_current]]", "NO_REPLY", "NO", "_REPLY", "HEARTBEAT_OK"),
    *("/tmp/a.png", "~/a.png", "file:///a.png", "https://e.example/", "KeyError: ", "/runs", "![a](", "<img src="),
]
hostile = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=14).map("".join)


@settings(max_examples=300)
@given(hostile)
def test_no_text_becomes_markup_a_mention_or_a_directive(text):
    for cleaned in (sanitize_summary(text), sanitize_remedy(text)):
        assert not ACTED_ON.search(unicodedata.normalize("NFC", cleaned))
        blocks = MARKDOWN.parse(f"Next: {cleaned}".strip())
        assert [block.type for block in blocks] == ["paragraph_open", "inline", "paragraph_close"]
        shown = [part.content if part.type == "text" else {"softbreak": "\n"}[part.type] for part in blocks[1].children]
        assert "".join(shown) == f"Next: {cleaned}".strip()
        cleaned.encode()


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("Cannot read /home/al/x.env: Permission denied.", "Cannot read (path): Permission denied."),
        ("/home/al/My Files/old bots/a b.db is gone.", "(path) is gone."),
        ("/srv/tax and rent/state is full.", "(path) is full."),
        ("/srv/al's secret folder has no room.", "(path) has no room."),
        ("It wants '/srv/this is mine', or ~/x, or ~al/y.", "It wants '(path)', or (path), or (path)."),
        ("See file:///home/al/x and C:\\Users\\al\\x or ../al/x.", "See (path) and (path) or (path)."),
        ("找不到/home/al/x", "找不到(path)"),
        ("HOME=/al, $HOME/x", "HOME=(path), (path)"),
        ("/ho\u200bme/al is it.", "(path) is it."),
        ("It broke: KeyError: 'al'", "It broke."),
        ("It broke. sqlite3.OperationalError: locked\nIt is stopped.", "It broke. It is stopped."),
        ("It broke: json.decoder.Broken: line 1", "It broke."),
        ("Cannot run it: [Errno 28] No space left on device: '/x'", "Cannot run it."),
        ('It broke.\nTraceback (most recent call last):\n  File "a.py", line 1\nOdd: x', "It broke."),
        ("It broke: connect ECONNREFUSED 10.0.0.1:443", "It broke: connect."),
        ("The check of the model crashed (KeyError).", "The check of the model crashed."),
        ("Hermes did not start: it exited.\n  its log\n  more of it", "Hermes did not start: it exited."),
        ("Installing Hermes failed:\n  npm ERR! 404", "Installing Hermes failed."),
        ("The agent has not connected. It says: oh no", "The agent has not connected."),
        ("WhatsApp was not paired: the agent says 'oh no'.", "WhatsApp was not paired."),
        ("Slack did not connect in 60 seconds. oh no", "Slack did not connect in 60 seconds."),
        ("The supervisor of ada did not start. oh no", "The supervisor of ada did not start."),
        ("Could not copy the agent's files: oh no", "Could not copy the agent's files."),
        ("bubblewrap cannot make a sandbox here: bwrap: oh no", "bubblewrap cannot make a sandbox here."),
        ("/a/p.db is damaged (oh no), so it was left untouched.", "(path) is damaged, so it was left untouched."),
        ("Cannot use /a/p.db: oh no. Nothing was changed.", "Cannot use (path). Nothing was changed."),
        ("TLS to a.example failed (oh no), so nothing was sent.", "TLS to a.example failed, so nothing was sent."),
        ("Via http://al:hunter2@proxy.example/?key=abc", "Via http://proxy.example/?key=(secret)"),
        (f"At https://a.example/bot1234567:{'A' * 35}/getMe", "At https://a.example/bot(secret)(path)"),
        (f"Not xoxb-{'1' * 20} or sk-{'a' * 20}.", "Not (secret) or (secret)."),
        (f"Not AQ.{'Ab' * 20} or mct_{'a1' * 15}_abcdef", "Not (secret) or (secret)"),
        ("See https://a.example/_matrix/a_b?c=1&d=2", "See https://a.example/%5Fmatrix/a_b?c=1&d=2"),
        ("1 error and/or 2/3 warnings. Error rates are up.", "1 error and/or 2/3 warnings. Error rates are up."),
    ],
)
def test_an_account(text, cleaned):
    assert sanitize_summary(text) == cleaned


def test_a_known_folder_goes_whatever_it_is_called():
    home = "/srv/this is it. Really: mine"
    assert sanitize_summary(f"{home}/portside.db is gone.", [home]) == "(path) is gone."
    assert sanitize_remedy(f"Move {home} aside.", [home]) == "Move (path) aside."


def test_a_secret_that_this_process_has_seen_goes(monkeypatch):
    monkeypatch.setattr(redact, "_secrets", set())
    redact.register_secret("plain-words")
    assert sanitize_summary("It is plain-words, or plain\u200b-words.") == "It is (secret), or (secret)."
    assert "plain" not in sanitize_summary("a" * (sanitize._MAX_INPUT - 8) + " plain-words and more")


def remedies_in_the_source():
    places = {"Finding": 3} | dict.fromkeys(("Failure", "AgentFailure", "ProviderFailure", "Rejected", "Conflict"), 1)
    for path in sorted(Path(portside.__file__).parent.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            found = None
            if isinstance(node, ast.Call) and len(node.args) > (place := places.get(getattr(node.func, "id", ""), 99)):
                found = node.args[place]
            elif isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "remedy":
                found = node.value
            if isinstance(found, ast.Constant | ast.JoinedStr):
                yield "".join(
                    p.value if isinstance(p, ast.Constant) else "x" for p in getattr(found, "values", [found])
                )


def test_our_own_remedies_stay_whole():
    remedies = [
        *remedies_in_the_source(),
        host._UBUNTU_REMEDY,
        "Try again.\n--no-verify skips the check.",
        "Send /token to @BotFather, and copy it again.",
        "Check the model's id, and the address, which usually ends in /v1.",
        "Set TELEGRAM_BOT_TOKEN, open Settings > Linked devices, then send /runs.",
    ]
    assert len(remedies) > 100
    whole = ["\n".join(line.strip() for line in text.replace("`", '"').strip().splitlines()) for text in remedies]
    assert [(a, b) for a, b in zip(whole, map(sanitize_remedy, remedies), strict=True) if a != b] == []


@pytest.mark.parametrize(
    "unit", ["a", "a.", "/a ", "'/", "1", "a-", " ", "A.", "://", "\n ", "?a", "\u200d"], ids=ascii
)
def test_the_work_does_not_grow_with_the_text(unit):
    """Beyond one pass for secrets, nothing after the first few thousand characters is looked at."""
    assert sanitize_summary(unit * 50_000 + "x") == sanitize_summary(unit * 500_000 + "y")
