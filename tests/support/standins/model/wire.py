"""Pieces that the wire formats share."""

import json

from aiohttp import web


class Refusal(Exception):
    def __init__(self, status, body):
        self.status, self.body = status, body


def text_of(content):
    """The text of a message's content, which is a string or a list of parts."""
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if "text" in part)
    return content or ""


async def document(request):
    """The request's JSON object. Raises ValueError if it is anything else."""
    body = json.loads(await request.read())
    if not isinstance(body, dict):
        raise ValueError("the body is not an object")
    return body


async def stream(request, chunks, content_type="text/event-stream"):
    response = web.StreamResponse(headers={"Content-Type": content_type})
    await response.prepare(request)
    for chunk in chunks:
        await response.write(chunk.encode())
    return response


def data(event):
    return f"data: {json.dumps(event)}\n\n"


def named(event):
    return f"event: {event['type']}\n{data(event)}"
