"""Entra's token endpoint and the Bot Framework, for one single-tenant app."""

import re
import time
from uuid import uuid4

from aiohttp import web

from tests.support.standins.service import bearer, parameters, random_text
from tests.support.standins.webhooks import Poster

LOGIN = "https://login.microsoftonline.com"
SERVICE_URL = "https://smba.trafficmanager.net/emea/"
ISSUER = "https://api.botframework.com"
OWNER, STRANGER = "0a0a0a0a-1111-2222-3333-444444444444", "0b0b0b0b-6666-6666-6666-666666666666"


def new_secret():
    return f"{random_text(3)}8Q~{random_text(34)}"


def _refusal(status, error, code):
    answer = {"error": error, "error_description": f"AADSTS{code}: refused.", "error_codes": [code]}
    return web.json_response(answer, status=status)


class Teams(Poster):
    hosts = ("login.microsoftonline.com", "login.botframework.com", "token.botframework.com", "smba.trafficmanager.net")
    path = "/api/messages"

    def __init__(self):
        super().__init__()
        self.app_id, self.tenant, self.secret, self.expired = str(uuid4()), str(uuid4()), new_secret(), new_secret()
        self.has_principal = True

    @property
    def secrets(self):
        return [self.secret, self.expired]

    @property
    def answers(self):
        return {
            "MSTEAMS_APP_ID": self.app_id,
            "MSTEAMS_TENANT_ID": self.tenant,
            "MSTEAMS_APP_PASSWORD": self.secret,
            "MSTEAMS_PORT": self.port,
            "TEAMS_ALLOWED_USERS": OWNER,
        }

    def token(self, key):
        return key.sign(iss=ISSUER, aud=self.app_id, serviceurl=SERVICE_URL, nbf=int(time.time()) - 5)

    def event(self, person, text, group):
        bot = {"id": f"28:{self.app_id}", "name": "Ada"}
        conversation = {"id": f"19:{group}@thread.v2", "conversationType": "groupChat", "isGroup": True}
        return {
            "type": "message",
            "id": str(time.time_ns() // 1000),
            "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "serviceUrl": SERVICE_URL,
            "channelId": "msteams",
            "from": {"id": f"29:{person}", "name": "Somebody", "aadObjectId": person},
            "recipient": bot,
            "conversation": {"tenantId": self.tenant}
            | (conversation if group else {"id": f"a:{person}", "conversationType": "personal"}),
            "channelData": {"tenant": {"id": self.tenant}},
            "text": f"<at>Ada</at> {text}" if group else text,
            "entities": [{"type": "mention", "text": "<at>Ada</at>", "mentioned": bot}] if group else [],
        }

    async def handle(self, request):
        if request.url.host == "smba.trafficmanager.net":
            return await self._connector(request)
        if request.url.host == "login.botframework.com" and request.path == "/v1/.well-known/keys":
            return web.json_response({"keys": [self.signing_key.jwk() | {"endorsements": ["msteams"]}]})
        if request.url.host == "token.botframework.com":
            # No user has signed in to the bot.
            return web.json_response({"error": {"code": "NotFound"}}, status=404)
        tenant, _, rest = request.path[1:].partition("/")
        if tenant.lower() != self.tenant:
            return _refusal(400, "invalid_request", 90002)
        if rest == "v2.0/.well-known/openid-configuration":
            base = f"{LOGIN}/{tenant}"
            endpoints = {
                "authorization_endpoint": f"{base}/oauth2/v2.0/authorize",
                "token_endpoint": f"{base}/oauth2/v2.0/token",
                "jwks_uri": f"{base}/discovery/v2.0/keys",
            }
            return web.json_response({"issuer": f"{base}/v2.0", **endpoints})
        if (request.method, rest) == ("POST", "oauth2/v2.0/token"):
            return self._grant(await parameters(request))
        return web.Response(status=404)

    def _grant(self, form):
        if form.get("grant_type") != "client_credentials" or "/.default" not in form.get("scope", ""):
            return _refusal(400, "invalid_request", 900144)
        if form.get("client_id", "").lower() != self.app_id:
            return _refusal(400, "unauthorized_client", 700016)
        if form.get("client_secret") != self.secret:
            return _refusal(401, "invalid_client", 7000222 if form.get("client_secret") == self.expired else 7000215)
        if not self.has_principal:
            return _refusal(401, "invalid_client", 7000229)
        token = self.signing_key.sign(aud=ISSUER, appid=self.app_id, tid=self.tenant, uti=random_text(22))
        self.tokens.add(token)
        return web.json_response({"token_type": "Bearer", "expires_in": 3599, "access_token": token})

    async def _connector(self, request):
        if bearer(request) not in self.tokens:
            return web.json_response({"message": "Authorization has been denied for this request."}, status=401)
        found = re.fullmatch(r"/\w+/+v3/conversations/([^/]+)/activities(/[^/]+)?", request.path)
        if not found or request.method not in ("POST", "PUT"):
            return web.json_response({"error": {"code": "NotFound"}}, status=404)
        activity = await parameters(request)
        text = activity.get("text") if activity.get("type") == "message" else ""
        self.sent.append((found[1].partition(";messageid=")[0], text or ""))
        return web.json_response({"id": str(time.time_ns() // 1000)}, status=201)
