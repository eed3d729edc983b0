"""A model call: it gets one verdict however it is split or packed, and what passes asks for nothing on the web."""

import json

import zstandard

from tests.fuzz import calls

POLICY = calls.build_model_policy()
HEADERS = {"Authorization": "Bearer PH", "Content-Type": "application/json"}
SEEDS = [
    b'\x02{"model":"m","tools":[{"type":"function","function":{"parameters":{"url":"a"}}}],"n":-1.5e3}',
    b'\x00{"tools": [{"\\u0074ype": "web_search"}], "tools": []}',
    b'\x07{"messages":[{"content":[{"image_url":{"url":"data:' + b"A\\/" * 900 + b'"}}]}],"mcp_servers":null}',
    b'\x00{"tools": [{"\\u0074ype": "web_search"}]}',
    b'\x01{"model":"a:online","web_search_options":{}}',
    b"\x04" + zstandard.compress(b'{"model":"m"}'),
]


def _post(body, step, **headers):
    return calls.post(POLICY, "/v1/responses", HEADERS | headers, calls.split(body, step))


def feed(data):
    step, body, packed = 1 + int.from_bytes(data[:1]), data[1:], {"Content-Encoding": "zstd"}
    if b"secret" in data.lower() or not body:
        return
    if sent := _post(body, step, **packed):
        _check(sent[2])
    whole = _post(body, len(body))
    try:
        json.loads(body.decode())
    except (ValueError, RecursionError):
        # No provider takes it, so only a crash would be a fault.
        _post(body, step)
        return
    for other in (_post(body, step), _post(zstandard.compress(body), step, **packed)):
        assert (other and other[2]) == (whole and whole[2])
    if whole:
        assert whole[2] == body
        _check(body)


def _check(body):
    try:
        document = json.loads(body.decode())
    except (ValueError, RecursionError):
        return
    if isinstance(document, dict):
        assert not isinstance(document.get("web_search_options"), dict)
        assert not (isinstance(model := document.get("model"), str) and ":online" in model)
        tools = document.get("tools")
        for tool in tools if isinstance(tools, list) else ():
            assert not isinstance(tool, dict) or tool.get("type") not in ("web_search", "mcp")
