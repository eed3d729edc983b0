"""A login service's replies: they give tokens that fit a header and can be saved, or a Failure that quotes none."""

import base64
import json
import math
from contextlib import suppress
from unittest import mock

from portside import redact
from portside.domain.logins import CHATGPT, Tokens
from portside.errors import Failure
from portside.logins import device, grants
from tests.fuzz import shapes
from tests.fuzz.providers import OutOfReplies, ScriptedHttp, check_failure

SECRET = "Refresh-Token-9"
CLAIMS = {"iat": 1, "exp": 3601, "https://api.openai.com/auth": {"chatgpt_account_id": "a"}}
ISSUED = {"access_token": "JWT", "refresh_token": SECRET, "expires_in": 3600}
DEVICE = [
    {"device_auth_id": "d", "user_code": "AB-CD", "interval": "5"},
    {"authorization_code": "c", "code_verifier": "v"},
]
SEEDS = shapes.seeds(
    {"claims": CLAIMS, "login": [*DEVICE, ISSUED], "refresh": [ISSUED]},
    {"login": [[400, {"error": "bad", "error_description": SECRET}]], "refresh": [[400, {"error": "invalid_grant"}]]},
    {"claims": {"exp": 10**400}, "refresh": [ISSUED | {"expires_in": 10**400}], "login": [*DEVICE, ISSUED]},
)
mutate = shapes.mutator(SEEDS, "logins")


def _log_in(http):
    return device.poll(http, CHATGPT, device.request_code(http, CHATGPT))


def _refresh(http):
    tokens = grants.exchange_refresh_token(http, CHATGPT, Tokens("old-access", "old-refresh", 1, 2))
    assert tokens.generation == 1
    return tokens


def feed(data):
    claims = base64.urlsafe_b64encode(json.dumps(shapes.document_in(data).get("claims")).encode())
    script = shapes.document_in(data.replace(b'"JWT"', b'"e30.%s.x"' % claims))
    for name, exchange in (("login", _log_in), ("refresh", _refresh)):
        with mock.patch.object(redact, "_secrets", set()), suppress(OutOfReplies):
            try:
                tokens = exchange(ScriptedHttp(script.get(name)))
            except Failure as failure:
                check_failure(failure, SECRET)
                continue
            if tokens:
                assert tokens.refresh_at <= tokens.expires_at < math.inf and SECRET not in repr(tokens)
                for value in (tokens.access, tokens.refresh, *CHATGPT.build_headers(tokens.access).values()):
                    assert value and value.isascii() and value.isprintable()
