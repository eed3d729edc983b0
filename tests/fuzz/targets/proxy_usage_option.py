"""A streamed chat call: however it is split, it gains the option alone, and its reply loses the counts alone."""

import json
from dataclasses import replace

from multidict import CIMultiDict

from portside.egress.policy import ModelServer
from portside.egress.usage_meter import UsageMeter
from portside.egress.usage_option import UsageOption
from tests.fuzz import calls

PATH = "/v1/chat/completions"
POLICY = replace(calls.build_model_policy(), model_servers=(ModelServer("model", "a.test", 443),))
COUNTS = b'data: {"choices":[],"usage":{"prompt_tokens":1}}\n\n'
SEEDS = [
    b'\x00{"model":"m","stream":true} \r\n',
    b'\x03{"stream":true,"stream_options":{"include_usage":false},"messages":[{"content":"}"}]}',
    b'\x07{"stream":true,"stream_options":{"include_usage":true}}',
    b'\x01{"stream":false}',
]


async def _send(body, step):
    call, headers = calls.open_call(POLICY), CIMultiDict({"Content-Length": str(len(body))})
    meter = UsageMeter(call, "POST", PATH)
    option = UsageOption(call, meter, PATH, headers)

    async def read():
        for part in calls.split(body, step):
            meter.feed_request(part)
            yield part

    sent = b"".join([chunk async for chunk in option.add_to(read())])
    assert len(sent) == int(headers["Content-Length"])
    return option, sent


def feed(data):
    step, body = 1 + int.from_bytes(data[:1]), data[1:2000]
    option, sent = calls.run(_send(body, step))
    try:
        asked = json.loads(body.decode())
    except (ValueError, RecursionError):
        return
    if not isinstance(asked, dict):
        return
    assert option.is_added == calls.run(_send(body, len(body)))[0].is_added
    counted = {"stream_options": {"include_usage": True}} if option.is_added else {}
    assert json.dumps(json.loads(sent)) == json.dumps(asked | counted)
    if asked.get("stream") is True and body.lower().count(b"stream") == 1 and b"\\" not in body:
        assert option.is_added
        words = b'data: {"choices":[{"delta":{"content":%s}}]}\n\n' % json.dumps(body.decode()).encode()
        parts = [option.hide_answer(part, 200, last=False) for part in calls.split(words + COUNTS + words, step)]
        assert b"".join([*parts, option.hide_answer(b"", 200, last=True)]).split() == (words * 2).split()
