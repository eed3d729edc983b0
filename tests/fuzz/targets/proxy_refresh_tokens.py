"""A token endpoint's reply: it is refused, or the agent can read no refresh token in what it gets."""

import json
from urllib.parse import parse_qsl

from portside.egress.refresh_tokens import replace_tokens

NAMES = ("refresh_token", "refreshtoken", "refresh-token", "refresh")
SEEDS = [
    b'{"access_token":"a","refresh_token":"new","data":[{"refreshToken":"inner"}]}',
    b'{"refresh\\u005ftoken":"first","refresh_token":"second"}',
    b"access_token=a&refresh%5Ftoken=new%2B&scope=\n",
    b"*a=b&refresh%5Ftoken=new",
    b"<refresh_token>new</refresh_token>",
    b"access_token=a&refresh_token=&expires_in=1",
]


def feed(data):
    try:
        passed, tokens = replace_tokens(data, "PH")
    except (ValueError, RecursionError):
        return
    assert all(token.isascii() and token.isprintable() for token in tokens)
    assert tokens or passed == data
    pairs = []
    try:
        json.loads(passed, object_pairs_hook=pairs.extend)
    except ValueError:
        pairs = parse_qsl(passed.decode(errors="replace").strip()) if tokens else []
        assert tokens or not dict(parse_qsl(passed.decode(errors="replace").strip())).get("refresh_token")
    assert all(value in ("", "PH") for name, value in pairs if name.lower() in NAMES and isinstance(value, str))
