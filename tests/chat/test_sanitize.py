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
from portside.chat import sanitize
from portside.chat.sanitize import sanitize_remedy, sanitize_summary

REST = "(see the rest in a shell)"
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
        ("Cannot read /home/al/x.env: Permission denied.", f"Cannot read {REST}"),
        ("Move /srv/this is it. Really: mine aside.\nThen try again.", f"Move {REST} Then try again."),
        ("It wants '/srv/this is mine'.", f"It wants '{REST}"),
        *(
            (f"See {root}al/a b.png now.", f"See {REST}")
            for root in ("~/", "~al/", "file:///", "C:\\", "../", "$HOME/")
        ),
        ("找不到/home/al/x", f"找不到{REST}"),
        ("HOME=/al", f"HOME={REST}"),
        ("/ho\u200bme/al is it.", REST),
        ("Send /runs, not /runs/al or /token.", f"Send /runs, not {REST}"),
        ("It says: KeyError.\n  And more.", "It says: KeyError. And more."),
        ("Via http://al:hunter2@proxy.example/?key=abc", "Via http://proxy.example/?key=(secret)"),
        (f"At https://a.example/bot1234567:{'A' * 35}/getMe", "At https://a.example/bot(secret)" + REST),
        (f"Not xoxb-{'1' * 20} or sk-{'a' * 20}.", "Not (secret) or (secret)."),
        (f"Not AQ.{'Ab' * 20} or mct_{'a1' * 15}_abcdef", "Not (secret) or (secret)"),
        ("See https://a.example/_matrix/a_b?c=1&d=2", "See https://a.example/%5Fmatrix/a_b?c=1&d=2"),
        ("1 error and/or 2/3 warnings. Error rates are up.", "1 error and/or 2/3 warnings. Error rates are up."),
    ],
)
def test_a_summary_loses_its_paths_and_secrets(text, cleaned):
    assert sanitize_summary(text) == cleaned


def test_a_remedy_loses_only_the_rest_of_a_line_with_a_path():
    remedy = "Run `portside share ada '/srv/a b' --remove`.\nThen send /runs."
    assert sanitize_remedy(remedy) == f"Run {REST}\nThen send /runs."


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
