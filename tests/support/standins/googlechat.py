"""Google's token endpoint, signing keys and Chat API, for one app."""

import json
import re
import time

from aiohttp import web

from tests.support.standins.service import bearer, parameters, random_text
from tests.support.standins.webhooks import Key, Poster, claims_of

TOKEN_URL = "https://oauth2.googleapis.com/token"
SCOPE = "https://www.googleapis.com/auth/chat.bot"
CHAT = "chat@system.gserviceaccount.com"
OWNER, FRIEND, STRANGER = "users/1042", "users/1043", "users/1666"
ADDRESSES = {OWNER: "ada@example.com", FRIEND: "bob@example.com", STRANGER: "eve@example.com"}


def _refusal(description):
    return web.json_response({"error": "invalid_grant", "error_description": description}, status=400)


def _error(code, status):
    return web.json_response({"error": {"code": code, "status": status}}, status=code)


class GoogleChat(Poster):
    hosts = ("oauth2.googleapis.com", "www.googleapis.com", "chat.googleapis.com")
    path = "/googlechat"

    def __init__(self):
        super().__init__()
        self.account = f"bot-{random_text(6).lower()}@project.iam.gserviceaccount.com"
        self.key = Key()
        self.audience = "https://bot.example.com/googlechat"
        self.api_enabled = True
        self.clock_ahead = 0
        # The claims of each assertion that got a token.
        self.granted = []

    @property
    def secrets(self):
        """Lines from the private part of the key, which are the same however the file is written."""
        return self.key.pem.splitlines()[8:12]

    def key_file(self, key=None):
        key = key or self.key
        return {
            "type": "service_account",
            "project_id": "project",
            "private_key_id": key.id,
            "private_key": key.pem,
            "client_email": self.account,
            "token_uri": TOKEN_URL,
        }

    @property
    def answers(self):
        return {
            "GOOGLECHAT_SERVICE_ACCOUNT": json.dumps(self.key_file()),
            "GOOGLECHAT_AUDIENCE": self.audience,
            "GOOGLECHAT_AUDIENCE_TYPE": "project-number" if self.audience.isdigit() else "app-url",
            "GOOGLECHAT_PORT": self.port,
            "GOOGLECHAT_ALLOWED_USERS": f"{ADDRESSES[OWNER]},{FRIEND}",
        }

    def token(self, key):
        if self.audience.isdigit():
            return key.sign(iss=CHAT, aud=self.audience)
        return key.sign(iss="https://accounts.google.com", aud=self.audience, email=CHAT, email_verified=True, sub="1")

    def event(self, person, text, group):
        sender = {"name": person, "displayName": "Somebody", "email": ADDRESSES[person], "type": "HUMAN"}
        name = f"spaces/{group or person.removeprefix('users/')}"
        space = {"name": name, "type": "ROOM" if group else "DM", "spaceType": "SPACE" if group else "DIRECT_MESSAGE"}
        mention = {"type": "USER_MENTION", "userMention": {"user": {"name": "users/app", "type": "BOT"}}}
        message = {
            "name": f"{name}/messages/{random_text(11)}",
            "sender": sender,
            "space": space,
            "thread": {"name": f"{name}/threads/{random_text(11)}"},
            "text": f"@Ada {text}" if group else text,
            "argumentText": text,
            "annotations": [mention] if group else [],
        }
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        return {"type": "MESSAGE", "eventTime": now, "space": space, "user": sender, "message": message}

    async def handle(self, request):
        if request.url.host == "chat.googleapis.com":
            return await self._chat(request)
        if request.method == "POST" and str(request.url) == TOKEN_URL:
            return self._grant(await parameters(request))
        if request.path in ("/oauth2/v1/certs", f"/service_accounts/v1/metadata/x509/{CHAT}"):
            return web.json_response({self.signing_key.id: self.signing_key.certificate()})
        return _error(404, "NOT_FOUND")

    def _grant(self, form):
        if form.get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer":
            return web.json_response({"error": "unsupported_grant_type"}, status=400)
        claims = claims_of(form["assertion"])
        if claims["iss"] != self.account:
            return _refusal("Invalid grant: account not found")
        if not self.key.signed(form["assertion"]) or claims["aud"] != TOKEN_URL:
            return _refusal("Invalid JWT Signature.")
        if not claims["iat"] - 300 < time.time() + self.clock_ahead < claims["exp"] <= claims["iat"] + 3600:
            return _refusal("Invalid JWT: Token must be a short-lived token and in a reasonable timeframe.")
        self.granted.append(claims)
        token = f"ya29.{random_text(60)}"
        if SCOPE in claims["scope"].split():
            self.tokens.add(token)
        return web.json_response({"access_token": token, "expires_in": 3599, "token_type": "Bearer"})

    async def _chat(self, request):
        if bearer(request) not in self.tokens:
            return _error(401, "UNAUTHENTICATED")
        if not self.api_enabled:
            return _error(403, "PERMISSION_DENIED")
        if (request.method, request.path) == ("GET", "/v1/spaces"):
            return web.json_response({})
        found = re.fullmatch(r"/v1/(spaces/[^/]+)/messages(/[^/]+)?", request.path)
        if not found:
            return _error(404, "NOT_FOUND")
        message = await parameters(request)
        self.sent.append((found[1], message.get("text", "")))
        thread = message.get("thread") or {"name": f"{found[1]}/threads/{random_text(11)}"}
        return web.json_response({"name": f"{found[1]}/messages{found[2] or '/' + random_text(11)}", "thread": thread})
