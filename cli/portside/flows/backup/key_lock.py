"""Writes one short age file under a passphrase, as https://age-encryption.org/v1 lays down. pyrage reads it.

pyrage would size scrypt by this machine's speed, up to gigabytes, which a smaller machine could not then open.
"""

import base64
import hmac
import os

from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

# The age command's own. It takes 256 MB.
_WORK_FACTOR = 18
_FORMAT = b"age-encryption.org/v1"
_ONLY_CHUNK = bytes(11) + b"\1"


def locked(key: bytes, passphrase: str) -> bytes:
    file_key, salt, nonce = (os.urandom(16) for _ in range(3))
    wrapping = Scrypt(_FORMAT + b"/scrypt" + salt, 32, 1 << _WORK_FACTOR, 8, 1).derive(passphrase.encode())
    wrapped = ChaCha20Poly1305(wrapping).encrypt(bytes(12), file_key, None)
    header = b"%s\n-> scrypt %s %d\n%s\n---" % (_FORMAT, _encoded(salt), _WORK_FACTOR, _encoded(wrapped))
    mac = hmac.digest(HKDF(SHA256(), 32, b"", b"header").derive(file_key), header, "sha256")
    payload = ChaCha20Poly1305(HKDF(SHA256(), 32, nonce, b"payload").derive(file_key)).encrypt(_ONLY_CHUNK, key, None)
    return b"%s %s\n" % (header, _encoded(mac)) + nonce + payload


def _encoded(data: bytes) -> bytes:
    return base64.b64encode(data).rstrip(b"=")
