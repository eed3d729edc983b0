"""Follows a provider's redirect of a download, where a guard's rule asks for that.

The provider names the host, so no rule can list it. The proxy calls it without the agent's headers or any secret, and
the host stays closed to the agent.
"""

import re

from aiohttp import ClientResponse, web
from multidict import CIMultiDict
from yarl import URL

from portside.egress.enforcer import ProxiedCall, ProxyRefusal
from portside.egress.model_calls import ModelCallTap
from portside.egress.policy import HostRule
from portside.egress.reply import ModelTaps, relay_reply
from portside.egress.route import Destination, find_destination
from portside.egress.scrub import Scrubber
from portside.egress.upstream import UPSTREAM_ERRORS, Upstream
from portside.egress.usage_meter import UsageMeter
from portside.egress.usage_option import UsageOption

_STATUSES = (301, 302, 303, 307, 308)
_MAX_HOPS = 3
_RANGE = re.compile(r"bytes=[0-9]{0,12}-[0-9]{0,12}")


def find_target(reply: ClientResponse, call: ProxiedCall) -> Destination | None:
    """Return where the reply redirects to, or None if the agent is to get the reply as it is."""
    location = reply.headers.get("Location", "")
    if reply.status not in _STATUSES or not location or Scrubber(call.credentials).scrub_text(location) != location:
        return None
    try:
        url = reply.url.with_query(None).join(URL(location, encoded=True))
        target = find_destination(str(url), None, None, {})
    except (ValueError, IndexError, ProxyRefusal):
        # yarl raises IndexError for an empty host after brackets.
        return None
    # A call to another guarded host must pass that host's guards, as the agent's own call will.
    is_guarded = target.origin.endpoint != call.endpoint and call.enforcer.should_decrypt(target.origin.endpoint)
    return target if target.origin.tls and not is_guarded else None


async def follow(
    request: web.BaseRequest, call: ProxiedCall, target: Destination, upstream: Upstream
) -> web.StreamResponse:
    """Fetch the target, and relay its reply to the agent."""
    grant = HostRule(call.rule.owner, "*")
    for _ in range(_MAX_HOPS):
        with call.enforcer.open_call(target.origin.endpoint, call.disconnect, tls=True, grant=grant) as hop:
            async with await _fetch(hop, target, request.headers.get("Range", ""), upstream) as reply:
                if not (further := find_target(reply, call)):
                    usage = UsageMeter(hop, "GET", "/")
                    taps = ModelTaps(ModelCallTap(hop, "GET", "/"), usage, UsageOption(hop, usage, "/", CIMultiDict()))
                    return await relay_reply(request, reply, hop, "/", taps)
        target = further
    raise ProxyRefusal(502, f"{call.endpoint.host} redirected a download more than {_MAX_HOPS} times.")


async def _fetch(hop: ProxiedCall, target: Destination, byte_range: str, upstream: Upstream) -> ClientResponse:
    url = URL(f"{target.origin}{target.target}", encoded=True)
    tls = hop.enforcer.policy.proxy_settings.get_tls_context()
    headers = {"Range": byte_range} if _RANGE.fullmatch(byte_range) else {}
    try:
        async with await upstream.open_session(hop) as session:
            return await session.get(url, headers=headers, ssl=tls, allow_redirects=False)
    except UPSTREAM_ERRORS as error:
        raise hop.enforcer.record_failure(hop, error) from None
