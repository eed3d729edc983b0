"""The proxy's own calls to a provider, for what a guard cannot tell from a request."""

import asyncio
import json
from urllib.parse import quote

import aiohttp
from yarl import URL

from portside.egress.fields import as_text, field_at
from portside.egress.gate import Call, Denial, Gate
from portside.egress.route import find_route
from portside.egress.rules import Question
from portside.egress.upstream import FAILURES, Upstream

_SECONDS = 15
_LARGEST_ANSWER = 256 << 10
_MOST_REMEMBERED = 256


class Asker:
    """Asks on behalf of one call, and ends with it."""

    def __init__(self, gate: Gate, upstream: Upstream, call: Call) -> None:
        self._gate, self._upstream, self._call = gate, upstream, call

    async def confirms(self, question: Question, *subjects: str) -> bool:
        known = self._gate.confirmed
        if (question, subjects) in known:
            return True
        yes = await self.ask(question, *subjects) in [value.format(*subjects) for value in question.values]
        if yes and question.lasting and len(known) < _MOST_REMEMBERED:
            known.add((question, subjects))
        return yes

    async def ask(self, question: Question, *subjects: str) -> str | None:
        """Return the field of the provider's answer, or None if it has none. Raise Denial if it cannot answer now."""
        route = find_route(question.url.format(*(quote(each, safe="") for each in subjects)), None, None, {})
        uplink = self._gate.policy.uplink
        with self._gate.call(route.origin.endpoint, self._call.hang_up, tls=route.origin.tls) as call:
            url = URL(f"{route.origin}{call.swap.target(route.target)}", encoded=True)
            headers = {"User-Agent": "Portside"}
            if question.authorization:
                headers["Authorization"] = call.swap.header("Authorization", question.authorization)
            try:
                async with (
                    asyncio.timeout(_SECONDS),
                    await self._upstream.session(call, uplink, _send) as session,
                    session.get(url, headers=headers, ssl=uplink.tls(), allow_redirects=False) as reply,
                ):
                    answer = b""
                    while len(answer) <= _LARGEST_ANSWER and (chunk := await reply.content.readany()):
                        answer += chunk
            except FAILURES as error:
                raise self._gate.failed(call, error) from None
        if reply.status == 429 or reply.status >= 500:
            raise Denial(502, f"{call.endpoint.host} answered {reply.status} when the proxy checked this call.")
        try:
            found = field_at(json.loads(answer), question.field)
            return None if found is None else as_text(found)
        except (ValueError, RecursionError):
            return None


async def _send(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    return await send(request)
