"""Text on its way to a chat: it is inert and fits. Repeating it shows a pattern that backtracks, as a timeout."""

from portside.chat import sanitize
from portside.chat.truncate import escaped_length, trim

SEEDS = [
    b"Cannot use /home/ann/My Files/a.txt: [Errno 13] denied. See https://a.test/x_?token=1 and `C:\\a b`.",
    b'It failed (aiohttp.ClientError).\nTraceback (most recent call last):\n  File "a.py", line 1',
    b"# <@U1> @everyone *a* _b_ NO_REPLY MEDIA:~/x &#64; tg://user at f (a.js:1:2)\n> 1. portside stop ada",
    "\U0001f1eb\U0001f1f7\U0001f468\u200d\U0001f469 e\u0301 \u0915\u094d\u0937 7000000001:".encode() + b"A" * 35,
]
_LONGEST_UNIT = 12


def feed(data):
    text = data.decode(errors="surrogateescape")
    if 0 < len(text) <= _LONGEST_UNIT:
        text *= 8000 // len(text)
    for clean in (sanitize.sanitize_summary, sanitize.sanitize_remedy):
        cleaned = clean(text)
        cleaned.encode()
        assert not set(cleaned) & set("`[]<*~|\\\0\x1b")
        for room in (0, 1, len(data) % 97, 3900):
            assert escaped_length(trim(cleaned, room)) <= room
