"""WhatsApp's wire, as far as linking needs it: protocol buffers, Signal's signatures, Noise XX and binary nodes."""

import hashlib

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

HEADER = b"WA\x06\x03"
_PRIME = 2**255 - 19
_LIST, _BYTES, _DIGITS, _HEX = 248, 252, 255, 251
_IQ, _ID = 25, 8


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def message(fields):
    """A protocol buffer, from its integers and bytes by field number."""
    return b"".join(
        _varint(key << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(key << 3 | 2) + _varint(len(value)) + value
        for key, value in fields.items()
    )


def fields_of(data):
    stream, found = iter(data), {}

    def varint(first):
        return first if first < 128 else first & 127 | varint(next(stream)) << 7

    for byte in stream:
        key, value = varint(byte), varint(next(stream))
        found[key >> 3] = bytes(next(stream) for _ in range(value)) if key & 7 == 2 else value
    return found


class Signer:
    """Signal checks Ed25519 signatures against the key's Curve25519 form, with its sign carried in the signature."""

    def __init__(self):
        self._key = Ed25519PrivateKey.generate()
        self._sign_bit, y = divmod(int.from_bytes(self._key.public_key().public_bytes_raw(), "little"), 2**255)
        self.public = ((1 + y) * pow(1 - y, -1, _PRIME) % _PRIME).to_bytes(32, "little")

    def sign(self, data):
        signature = self._key.sign(data)
        return signature[:63] + bytes([signature[63] | self._sign_bit << 7])


class Cipher:
    def __init__(self, key):
        self._aes, self._count = AESGCM(key), -1

    def _nonce(self):
        self._count += 1
        return self._count.to_bytes(12)

    def encrypt(self, data, associated=b""):
        return self._aes.encrypt(self._nonce(), data, associated)

    def decrypt(self, data, associated=b""):
        return self._aes.decrypt(self._nonce(), data, associated)


class Noise:
    def __init__(self):
        self._hash = self._salt = b"Noise_XX_25519_AESGCM_SHA256".ljust(32, b"\0")
        self._cipher = None
        self.absorb(HEADER)

    def absorb(self, data):
        self._hash = hashlib.sha256(self._hash + data).digest()

    def _derive(self, secret):
        both = HKDF(hashes.SHA256(), 64, self._salt, b"").derive(secret)
        return both[:32], both[32:]

    def agree(self, private, public):
        self._salt, key = self._derive(private.exchange(X25519PublicKey.from_public_bytes(public)))
        self._cipher = Cipher(key)

    def seal(self, data):
        self.absorb(sealed := self._cipher.encrypt(data, self._hash))
        return sealed

    def open(self, sealed):
        data = self._cipher.decrypt(sealed, self._hash)
        self.absorb(sealed)
        return data

    def split(self):
        """The ciphers of what the client sends, and of what it receives."""
        return map(Cipher, self._derive(b""))


def _text(value):
    data = value.encode() if isinstance(value, str) else value
    return bytes([_BYTES, len(data)]) + data


def node(tag, attributes=None, content=None):
    """Every string is spelt out, which needs none of the dictionary. `content` is bytes, or a list of nodes."""
    parts = [_text(each) for each in (tag, *(each for pair in (attributes or {}).items() for each in pair))]
    if content is not None:
        parts.append(bytes([_LIST, len(content)]) + b"".join(content) if isinstance(content, list) else _text(content))
    return bytes([_LIST, len(parts)]) + b"".join(parts)


def query_id(frame):
    """The id of an `iq` node, whose digits come packed two to a byte. None for any other node."""
    alphabets = {_DIGITS: "0123456789-.", _HEX: "0123456789ABCDEF"}
    starts = [(at, kind) for kind in alphabets if (at := frame.find(bytes([_ID, kind]))) > 0]
    if frame[3] != _IQ or not starts:
        return None
    at, kind = min(starts)
    odd, size = divmod(frame[at + 2], 128)
    digits = frame[at + 3 : at + 3 + size].hex()[: 2 * size - odd]
    return "".join(alphabets[kind][int(digit, 16)] for digit in digits)
