"""A provider's redirect: the proxy follows it only over TLS, to no other guarded host, and never with a secret."""

from dataclasses import replace
from types import SimpleNamespace

from yarl import URL

from portside.egress.redirects import find_target
from tests.fuzz import calls

CHAT, MODEL = calls.build_chat_policy(), calls.build_model_policy()
POLICY = replace(CHAT, credentials=CHAT.credentials + MODEL.credentials, guards=CHAT.guards + MODEL.guards)
ASKED = URL(f"https://api.telegram.org/file/a?key={calls.SECRET}")
SEEDS = [b"https://cdn.test/a?b=%2F#c", b"//A.test:443/v1", b"../b", b"#", b"?a=KEY", b"http://cdn.test/", b"//[:]@/"]


def feed(data):
    location = data.decode(errors="surrogateescape").replace("KEY", calls.SECRET)
    reply = SimpleNamespace(status=302, headers={"Location": location}, url=ASKED)
    call = calls.open_call(POLICY)
    call.injector.inject_target("/bot1:PH/getFile")
    if target := find_target(reply, call):
        assert target.origin.tls and str(target.origin) != "https://a.test:443"
        assert calls.SECRET not in target.target + str(target.origin)
        assert target.target.startswith("/") and target.target.isascii() and len(target.target.split()) == 1
    else:
        assert data != SEEDS[0]
