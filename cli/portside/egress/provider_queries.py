"""The proxy's own calls to a provider, for what a guard cannot tell from a request."""

import asyncio
import json
from urllib.parse import quote

import aiohttp
from yarl import URL

from portside.egress.enforcer import PolicyEnforcer, ProxiedCall, ProxyRefusal
from portside.egress.fields import get_field, to_text
from portside.egress.route import find_destination
from portside.egress.rules import ProviderQuery
from portside.egress.upstream import UPSTREAM_ERRORS, Upstream

_TIMEOUT = 15
_MAX_REPLY_BYTES = 256 << 10
_MAX_CACHED = 256


class ProviderQuerier:
    """Asks on behalf of one call, and ends with it."""

    def __init__(self, enforcer: PolicyEnforcer, upstream: Upstream, call: ProxiedCall) -> None:
        self._enforcer, self._upstream, self._call = enforcer, upstream, call

    async def confirm(self, query: ProviderQuery, *subjects: str) -> bool:
        known = self._enforcer.confirmed
        if (query, subjects) in known:
            return True
        yes = await self.fetch(query, *subjects) in [value.format(*subjects) for value in query.values]
        if yes and query.cacheable and len(known) < _MAX_CACHED:
            known.add((query, subjects))
        return yes

    async def fetch(self, query: ProviderQuery, *subjects: str) -> str | None:
        """Return the field of the provider's answer, or None if it has none. Raise Denial if it cannot answer now."""
        route = find_destination(query.url.format(*(quote(each, safe="") for each in subjects)), None, None, {})
        uplink = self._enforcer.policy.proxy_settings
        with self._enforcer.open_call(route.origin.endpoint, self._call.disconnect, tls=route.origin.tls) as call:
            url = URL(f"{route.origin}{call.injector.inject_target(route.target)}", encoded=True)
            headers = {"User-Agent": "Portside"}
            if query.authorization:
                headers["Authorization"] = call.injector.inject_header("Authorization", query.authorization)
            try:
                async with (
                    asyncio.timeout(_TIMEOUT),
                    await self._upstream.open_session(call, uplink, _pass_through) as session,
                    session.get(url, headers=headers, ssl=uplink.get_tls_context(), allow_redirects=False) as reply,
                ):
                    answer = b""
                    while len(answer) <= _MAX_REPLY_BYTES and (chunk := await reply.content.readany()):
                        answer += chunk
            except UPSTREAM_ERRORS as error:
                raise self._enforcer.record_failure(call, error) from None
        if reply.status == 429 or reply.status >= 500:
            raise ProxyRefusal(502, f"{call.endpoint.host} answered {reply.status} when the proxy checked this call.")
        try:
            found = get_field(json.loads(answer), query.field)
            return None if found is None else to_text(found)
        except (ValueError, RecursionError):
            return None


async def _pass_through(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    return await send(request)
