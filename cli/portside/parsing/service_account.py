"""Handles a service account's key file. The key signs requests and is never sent, so a placeholder cannot replace it.

The agent gets a decoy to sign with, and the proxy exchanges what the decoy signed for an assertion by the real key.
Errors never quote the file.
"""

import base64
import json
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from portside.errors import UsageError
from portside.parsing import pasted
from portside.parsing.documents import ParseSyntaxError
from portside.parsing.tokens import MAX_SECRET_BYTES

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_VALID_SECONDS = 600
_KEY_REMEDY = "Give the JSON file that was downloaded when the service account's key was made, unchanged."


def canonicalize(text: str) -> str:
    """Return the JSON on one line with sorted keys, so that a key has one hash however its file was saved."""
    return json.dumps(_parse(text)[0], sort_keys=True, separators=(",", ":"))


def get_email(text: str) -> str:
    return str(_parse(text)[0]["client_email"])


def sign_assertion(text: str, audience: str, scope: str, now: float) -> str:
    """Return the signed request for an access token, as in RFC 7523."""
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import padding

    document, key = _parse(text)
    header = {"alg": "RS256", "typ": "JWT"} | ({"kid": kid} if (kid := document.get("private_key_id")) else {})
    claims = {"iss": document["client_email"], "aud": audience, "scope": scope}
    times = {"iat": int(now), "exp": int(now) + _VALID_SECONDS}
    signed = b".".join(_encode_base64url(json.dumps(part).encode()) for part in (header, claims | times))
    return (signed + b"." + _encode_base64url(key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))).decode()


def get_issuer(token: str) -> object:
    """Return an assertion's issuer, without verifying the signature."""
    try:
        return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["iss"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def build_decoy(account: str, token_url: str) -> str:
    """Return a key file that client libraries accept but that grants no access."""
    return json.dumps(
        {"type": "service_account", "client_email": account, "private_key": _build_decoy_key(), "token_uri": token_url}
    )


@cache
def _build_decoy_key() -> str:
    """Build a fixed key from two Mersenne primes. It need not be secret, and a new key would restart the agent."""
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    p, q, e = 2**1279 - 1, 2**2203 - 1, 65537
    d = pow(e, -1, (p - 1) * (q - 1))
    numbers = rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), rsa.RSAPublicNumbers(e, p * q))
    key = numbers.private_key(unsafe_skip_rsa_key_validation=True)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


# Cached, since validating an RSA key is slow.
@lru_cache(maxsize=4)
def _parse(text: str) -> tuple[dict[str, Any], "RSAPrivateKey"]:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    def refusal(reason: str) -> UsageError:
        return UsageError(f"The key file {reason}.", _KEY_REMEDY)

    if len(text.encode(errors="replace")) > MAX_SECRET_BYTES:
        raise refusal("is over the limit of 16 KiB for a secret")
    try:
        # Not strict, since double quotes in an env file turn the key's \n into line breaks.
        document = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        cause = pasted.find_cause(text, ParseSyntaxError(error.lineno, error.colno))
        unknown = f"is not JSON at line {error.lineno}: it may be edited, cut short, or pasted twice"
        raise refusal(cause.reason if cause else unknown) from None
    except (ValueError, RecursionError):
        raise refusal("is not JSON that Portside can read") from None
    if not isinstance(document, dict) or document.get("type") != "service_account":
        raise refusal("is not a service account's: it may be an OAuth client's or a user's")
    for name in ("client_email", "private_key"):
        if not (isinstance(document.get(name), str) and document[name]):
            raise refusal(f"has no {name}")
    try:
        key = load_pem_private_key(document["private_key"].encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise refusal("has a damaged or masked private_key") from None
    if not isinstance(key, RSAPrivateKey):
        raise refusal("has a private_key that is not an RSA key")
    return document, key


def _encode_base64url(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
