"""What the proxy reads of a model call's request and reply, to count its tokens. No split changes a count."""

import json

from portside.egress.usage_fields import ReplyReader, RequestReader, check_name

SEEDS = [
    b'\x03data: {"model":"m","choices":[{"delta":{"content":"\\"}"}}],"usage":{"prompt_tokens":9}}\n\n',
    b'\x00{"type":"message_start","message":{"usage":{"input_tokens":1,"cache_read_input_tokens":2}}}',
    b'\x09[{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":4}}]',
    b'\x01{"mod\\u0065l" : "a\\/b", "stream": true, "stream_options": {"include_usage": false}}',
]


def feed(data):
    step, body = 1 + int.from_bytes(data[:1]), data[1:]
    request, reply = RequestReader(), ReplyReader()
    for start in range(0, len(body), step):
        request.feed(body[start : start + step])
        reply.feed(body[start : start + step])
    assert all(0 <= count < 2**53 for count in reply.tokens)
    assert all(name == check_name(name) for name in (request.model, reply.model))
    if _is_one_object(body):
        whole_request, whole_reply = RequestReader(), ReplyReader()
        whole_request.feed(body)
        whole_reply.feed(body)
        assert (request.model, request.streams) == (whole_request.model, whole_request.streams)
        assert (reply.model, reply.tokens) == (whole_reply.model, whole_reply.tokens)


def _is_one_object(body):
    try:
        # A longer value that spans chunks is left out.
        return len(body) < 2048 and isinstance(json.loads(body.decode().removeprefix("data:")), dict)
    except (ValueError, RecursionError):
        return False
