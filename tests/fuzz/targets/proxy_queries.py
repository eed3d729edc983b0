"""The proxy's own question to a provider: a subject stays one value, and only a plain yes confirms or is cached."""

import json
from contextlib import asynccontextmanager, nullcontext
from types import SimpleNamespace
from urllib.parse import parse_qsl

from portside.egress.enforcer import ProxyRefusal
from portside.egress.guard_rules import ProviderQuery
from portside.egress.provider_queries import ProviderQuerier
from tests.fuzz import calls

POLICY = calls.build_chat_policy()
QUERY = ProviderQuery("https://api.telegram.org/bot1:PH/getChat?chat_id={0}", "result.id", ("{0}",), cacheable=True)
STATUSES = (200, 403, 429, 500)
SEEDS = [
    b'\x0042\n{"result":{"id":42}}',
    b'\x00a&chat_id={1}#/../\xc3\xa9\n{"result":{"id":"b"}}',
    b'\x01null\n{"result":{"id":null}}',
    b'\x0342\n{"result":{"id":42}}',
    b'\x00NaN\n{"result":{"id":NaN}}',
    b"\x0042\n" + b"[" * 2000,
]


def feed(data):
    status, (subject, _, body) = STATUSES[int.from_bytes(data[:1]) % 4], data[1:].partition(b"\n")
    subject, chunks, asked = subject.decode(errors="replace"), calls.split(body, 7), []

    async def read():
        return chunks.pop(0) if chunks else b""

    @asynccontextmanager
    async def get(url, **_):
        asked.append(url)
        yield SimpleNamespace(status=status, content=SimpleNamespace(readany=read))

    async def open_session(_):
        return nullcontext(SimpleNamespace(get=get))

    call = calls.open_call(POLICY)
    call.enforcer.open_call = lambda *_, **__: nullcontext(call)
    try:
        confirmed = calls.run(ProviderQuerier(SimpleNamespace(open_session=open_session), call).confirm(QUERY, subject))
    except ProxyRefusal as refusal:
        assert status >= 429 and calls.SECRET.encode() not in refusal.body and not call.enforcer.confirmed
        return
    (url,) = asked
    assert (url.host, url.raw_path) == ("api.telegram.org", f"/bot{calls.SECRET}/getChat")
    assert parse_qsl(url.raw_query_string, keep_blank_values=True) == [("chat_id", subject)]
    assert status < 429 and confirmed == bool(call.enforcer.confirmed) == (_read_id(body) == subject)


def _read_id(body):
    try:
        found = json.loads(body)["result"]["id"]
        as_json = json.dumps(found, separators=(",", ":"), allow_nan=False)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return found if isinstance(found, str | None) else as_json
