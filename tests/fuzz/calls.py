"""Drives the proxy's rules for one call in memory, with the guards that the product compiles and with no socket."""

import asyncio
from types import SimpleNamespace

from multidict import CIMultiDict

from portside import channels
from portside.egress.bodies import RequestBody
from portside.egress.enforcer import PolicyEnforcer, ProxiedCall, ProxyRefusal
from portside.egress.events import EventLog
from portside.egress.guard import CallInspector
from portside.egress.inject import SecretInjector
from portside.egress.policy import HostRule, ProxyCredential, ProxyPolicy, Slot
from portside.launch import guards
from portside.parsing.hosts import Endpoint

# A fuzzer learns the constants that are compared, so a target skips an input that holds this one.
SECRET = "q7ZsecretW9x"
PERSON = "42"
_LOOP = asyncio.new_event_loop()
run = _LOOP.run_until_complete


def build_chat_policy():
    manifest = channels.get_manifest("telegram")
    credential = ProxyCredential(manifest.id, "1:PH", SECRET, (Slot("api.telegram.org", "path", "/bot"),))
    values = {"botToken": "1:PH", manifest.allowlist.id: PERSON, "groupPolicy": "allowlist"}
    return ProxyPolicy(
        "",
        credentials=(credential,),
        guards=tuple(guards.build_for_channel(manifest, values, [credential], {})),
        chat_access=tuple(guards.build_chat_access(manifest, values, [], inherited=False)),
    )


def build_model_policy():
    credential = ProxyCredential("model", "PH", SECRET, (Slot("a.test", "header", "authorization"),))
    guard = guards.build_for_model("model", "a.test", 443, ["m"], "PH", keyless=False)
    return ProxyPolicy("", credentials=(credential,), guards=(guard,))


def split(body, step):
    return [body[start : start + step] for start in range(0, len(body), step)]


async def stream(parts):
    for part in parts:
        yield part


def open_call(policy):
    """Return a call to the host of the policy's first credential."""

    def log(line):
        assert SECRET not in line

    credential = policy.credentials[0]
    endpoint = Endpoint(credential.slots[0].host, 443)
    enforcer, rules = PolicyEnforcer(policy, EventLog(log)), [HostRule(credential.owner, endpoint.host)]
    return ProxiedCall(enforcer, endpoint, rules, SecretInjector(policy, endpoint, tls=True), False, lambda: None)


async def _answer_no(*_):
    return None


def post(policy, target, headers, parts):
    """Return the query, headers and body that the provider would get, or None if the call is refused."""
    try:
        return run(_post(open_call(policy), target, CIMultiDict(headers), parts))
    except ProxyRefusal as refusal:
        assert SECRET.encode() not in refusal.body
        return None


async def _post(call, target, received, parts):
    call.injector.inject_target(target)
    sent = CIMultiDict((name, call.injector.inject_header(name, value)) for name, value in received.items())
    inspector = CallInspector(call, SimpleNamespace(fetch=_answer_no, confirm=_answer_no), "POST", target)
    inspector.check_credentials(received, sent)
    request = SimpleNamespace(body_exists=bool(parts), content=SimpleNamespace(iter_any=lambda: stream(parts)))
    body = RequestBody(request, SimpleNamespace(exempt=lambda _: None), sent, inspector, 1 << 20, lambda _: None)
    content = await body.prepare()
    await inspector.check_call()
    if not isinstance(content, bytes | None):
        content = b"".join([chunk async for chunk in content])
    return target.partition("?")[2] if body.query is None else body.query, sent, body.inject(content) or b""
