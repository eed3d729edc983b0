"""A token endpoint's reply, and a frame: only a token that was sealed for its owner is unsealed, and only whole."""

import json

from portside.egress.guard_rules import Guard
from portside.egress.issued_tokens import TokenTap, seal_token, unseal_frame, unseal_token
from portside.egress.policy import ProxyCredential, ProxyPolicy, Slot
from tests.fuzz import calls

CREDENTIAL = ProxyCredential("chat", "PH", calls.SECRET, (Slot("a.test", "query", "key"),))
GUARD = Guard("chat", ("a.test",), parameters=("d.token",), token_field="access_token", token_path="/token")
POLICY = ProxyPolicy("the CA", credentials=(CREDENTIAL,), guards=(GUARD,))
SEALED = seal_token(POLICY.ca_pem, "chat", "issued")
SEEDS = [
    b'\x02{"access_token":"a.b-c","expires_in":7200}',
    b'\x00{"error":"invalid_client"}',
    b'\x00{"op":2,"d":{"token":"QQBot %s"}}' % SEALED.encode(),
    b'\x00{"op":2,"d":{"token":"foreign","token":"%s"}}' % SEALED.encode(),
]


def _read(body, step):
    call = calls.open_call(POLICY)
    call.injector.inject_target("/token?key=PH")
    tap = TokenTap(call, "POST", "/token")
    return b"".join(map(tap.feed, calls.split(body, step))) + tap.feed(b"", last=True)


def feed(data):
    step, body, call = 1 + int.from_bytes(data[:1]), data[1:], calls.open_call(POLICY)
    passed = _read(body, step)
    assert passed == _read(body, len(body) + 1)
    if passed != body:
        token, sealed = (json.loads(each)["access_token"] for each in (body, passed))
        if isinstance(token, str) and token.isascii():
            assert unseal_token(call.enforcer, "chat", sealed) == token
        assert not unseal_token(call.enforcer, "other", sealed)
        assert not unseal_token(call.enforcer, "chat", f"x{sealed}")
    text = body.decode(errors="replace")
    assert text == SEALED or not unseal_token(call.enforcer, "chat", text)
    for frame in (body, text):
        if (sent := unseal_frame(call, frame)) is not None:
            assert type(sent) is type(frame)
            match json.loads(sent):
                case {"d": {"token": str(token)}}:
                    assert token.split(" ", 1)[-1] == "issued"
