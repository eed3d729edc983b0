"""What the providers that post their events share: signed tokens, a caller, and a record of what the bot sent."""

import base64
import http.client
import json
import socket
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.standins.service import Service, random_text


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _decoded(text):
    return base64.urlsafe_b64decode(text + "==")


def claims_of(token):
    return json.loads(_decoded(token.split(".")[1]))


class Key:
    def __init__(self):
        self.id = random_text(40, "0123456789abcdef")
        self._key = rsa.generate_private_key(65537, 2048)
        self.pem = self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode()

    def sign(self, **claims):
        now = int(time.time())
        parts = {"alg": "RS256", "typ": "JWT", "kid": self.id}, {"iat": now - 5, "exp": now + 3600} | claims
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{_encoded(self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"

    def signed(self, token):
        text, _, signature = token.rpartition(".")
        try:
            self._key.public_key().verify(_decoded(signature), text.encode(), padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            return False
        return True

    def jwk(self):
        modulus = self._key.public_key().public_numbers().n.to_bytes(256)
        return {"kty": "RSA", "use": "sig", "kid": self.id, "n": _encoded(modulus), "e": "AQAB"}

    def certificate(self):
        name, now = x509.Name.from_rfc4514_string("CN=stand-in"), datetime.now(UTC)
        builder = x509.CertificateBuilder(
            name, name, self._key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
        )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def call(port, path, body=b"{}", headers=(), method="POST"):
    """As the user's tunnel would. Returns the status and the body."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=45)) as client:
        client.request(method, path, body, {"Content-Type": "application/json", **dict(headers)})
        reply = client.getresponse()
        return reply.status, reply.read()


class Poster(Service):
    """Subclasses set `path`, and write `event` and `token`."""

    def __init__(self):
        super().__init__()
        self.signing_key = Key()
        self.port = free_port()
        self.tokens = set()
        # The conversation and the text of each message from the bot.
        self.sent = []

    def say(self, person, text, group=None, key=None):
        """Post a message, which mentions the bot if it is in a group. Returns the webhook's status."""
        headers = {"Authorization": f"Bearer {self.token(key or self.signing_key)}"}
        return call(self.port, self.path, json.dumps(self.event(person, text, group)).encode(), headers)[0]

    def ask(self, person, text, expect, group=None, timeout=40):
        """Returns the conversation that the answer went to."""
        status = self.say(person, text, group)
        assert status in (200, 202), f"the webhook answered {status}"
        return self.wait_for(
            lambda: next((where for where, said in self.sent if expect in said), None),
            timeout,
            lambda: f"{expect!r} among {self.sent}, after {[(r.host, r.path) for r in self.requests]}",
        )
