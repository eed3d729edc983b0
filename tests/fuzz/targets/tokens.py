"""The token cleaner: a paste is refused in fixed words, or gives a token that is already clean."""

from portside.errors import UsageError
from portside.flows.core.inputs import list_token_formats
from portside.parsing.tokens import clean_token

KINDS = list_token_formats()
SEEDS = [
    b"123456789:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw1",
    b"\x1b[200~'xoxb-1234567890-1234567890-abcdefghijKLMNOPqrstuvwx'\x1b[201~\r\n",
    "\u201csk-ant-api03-abcdefghij\n  klmnopqrstuvwxyz\u200b\u201d".encode(),
    b"xapp-1-A0-1-abcdef xapp-1-A0-1-abcdef",
    b"sk-***",
    b"a" + b" " * 4000 + b"b",
]


def feed(data):
    raw = data.decode(errors="surrogateescape")
    for kind in KINDS:
        try:
            token = clean_token(raw, kind, KINDS)
        except UsageError as refusal:
            assert refusal.remedy
            continue
        assert token.isascii() and token.isprintable() and " " not in token
        assert clean_token(token, kind, KINDS) == token
