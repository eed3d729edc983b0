"""Placeholders become secrets, each in its own slot and nowhere else. All other bytes stay as they came."""

import base64
import json
import re
import time
from collections.abc import Iterator, MutableMapping
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from portside.egress.hosts import Endpoint, covers
from portside.egress.policy import Credential, Policy, Slot, SlotKind
from portside.errors import BadInput
from portside.plan import keys

# A message that logs in is small, and parsing a large one would cost many times its size.
_LARGEST_LOGIN = 64 << 10
_SCHEME = re.compile(r"([A-Za-z][\w-]* +)?")

Binding = tuple[Credential, Slot]


def bindings_at(policy: Policy, endpoint: Endpoint) -> list[Binding]:
    return [
        (credential, slot)
        for credential in policy.credentials
        if credential.placeholder and credential.secret
        for slot in credential.slots
        if slot.port == endpoint.port and covers(slot.host, endpoint.host)
    ]


def in_path(secret: str) -> str:
    return quote(secret, safe=":@")


def in_field(secret: str) -> str:
    return quote(secret, safe="")


class Swap:
    """The swaps open to one call, and a record of those that were made."""

    def __init__(self, policy: Policy, endpoint: Endpoint, *, tls: bool) -> None:
        self._endpoint = endpoint
        self._tls = tls
        self._path = ""
        self.made: list[Binding] = []
        self.follow(policy)

    def follow(self, policy: Policy) -> None:
        self._open = [binding for binding in bindings_at(policy, self._endpoint) if self._tls or not binding[1].tls]

    def stands(self) -> bool:
        """Whether every secret that went out would still go out."""
        return all(
            any((old.placeholder, old.secret, was) == (new.placeholder, new.secret, slot) for new, slot in self._open)
            for old, was in self.made
        )

    def has(self, kind: SlotKind) -> bool:
        return any(self._slots(kind))

    def target(self, target: str) -> str:
        path, mark, query = target.partition("?")
        self._path = path
        for credential, slot in self._slots("path"):
            if found := re.match(rf"{re.escape(slot.name)}{_however_encoded(credential.placeholder)}(?=/|\Z)", path):
                path = slot.name + in_path(credential.secret) + path[found.end() :]
                self._record(credential, slot)
                break
        return path + mark + self._fields("query", query)

    def header(self, name: str, value: str) -> str:
        for credential, slot in self._slots("header"):
            scheme = value.removesuffix(credential.placeholder)
            if slot.name.lower() == name.lower() and scheme != value and _SCHEME.fullmatch(scheme):
                self._record(credential, slot)
                return scheme + credential.secret
        for credential, slot in self._slots("basic"):
            if slot.name.lower() == name.lower() and (swapped := _in_basic(value, credential)):
                self._record(credential, slot)
                return swapped
        return value

    def move_headers(self, headers: MutableMapping[str, str]) -> None:
        """Move each swapped secret whose provider wants it in another header than the agent uses."""
        for credential, slot in self.made:
            if slot.sent_as:
                headers.pop(slot.name, None)
                headers[slot.sent_as] = credential.secret

    def form(self, body: bytes) -> bytes:
        fields = body.decode("latin-1")
        return (self._signed_anew(fields) or self._fields("form", fields)).encode("latin-1")

    def frame(self, text: str) -> str:
        if len(text) > _LARGEST_LOGIN or not self.has("frame"):
            return text
        try:
            message = json.loads(text)
            swapped = [binding for binding in self._slots("frame") if _fill(message, *binding)]
            # Writing it anew leaves no repeated key for the provider to read differently.
            text = json.dumps(message, separators=(",", ":")) if swapped else text
        except (ValueError, RecursionError):
            return text
        for binding in swapped:
            self._record(*binding)
        return text

    def _signed_anew(self, fields: str) -> str | None:
        """Nothing of the agent's is signed, so it cannot ask for another scope or to act as a user."""
        for credential, slot in self._slots("assertion") if len(fields) <= _LARGEST_LOGIN else ():
            if keys.issuer_of(dict(parse_qsl(fields)).get(slot.name, "")) == credential.placeholder:
                try:
                    signed = keys.assertion(credential.secret, f"https://{slot.host}{slot.at}", slot.scope, time.time())
                except BadInput:
                    # An import may have brought a key that is none. The provider then refuses the decoy's.
                    signed = ""
                self._record(credential, slot)
                return urlencode({"grant_type": keys.GRANT, slot.name: signed}) if signed else None
        return None

    def _fields(self, kind: SlotKind, fields: str) -> str:
        for credential, slot in self._slots(kind):
            pattern = rf"(?:\A|&){_however_encoded(slot.name)}=({_however_encoded(credential.placeholder)})(?=&|\Z)"
            if found := re.search(pattern, fields):
                fields = fields[: found.start(1)] + in_field(credential.secret) + fields[found.end(1) :]
                self._record(credential, slot)
        return fields

    def _slots(self, kind: SlotKind) -> Iterator[Binding]:
        return (binding for binding in self._open if binding[1].kind == kind and _is_at(binding[1], self._path))

    def _record(self, credential: Credential, slot: Slot) -> None:
        if (credential, slot) not in self.made:
            self.made.append((credential, slot))


def carries(header: str, placeholder: str) -> bool:
    """Whether a header's value is the placeholder, bare, after a scheme or in Basic credentials."""
    scheme = header.removesuffix(placeholder)
    return bool(scheme != header and _SCHEME.fullmatch(scheme)) or placeholder.encode() in _read_basic(header)


def _read_basic(header: str) -> list[bytes]:
    """Return the user and the password, or nothing if these are not Basic credentials."""
    scheme, _, encoded = header.partition(" ")
    try:
        user, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
    except ValueError:
        return []
    return [user, password] if colon and scheme.lower() == "basic" else []


def _in_basic(value: str, credential: Credential) -> str:
    """The header with the secret as its password, or else as its user. Empty if the placeholder is neither."""
    placeholder, secret = credential.placeholder.encode(), credential.secret.encode()
    if placeholder not in (given := _read_basic(value)):
        return ""
    user, password = given
    pair = (user, secret) if password == placeholder else (secret, password)
    return f"{value.partition(' ')[0]} {base64.b64encode(b':'.join(pair)).decode()}"


def _is_at(slot: Slot, path: str) -> bool:
    return not slot.at or bool(re.fullmatch(re.escape(slot.at).replace(r"\*", r"\w[\w.-]*"), path))


@lru_cache(maxsize=128)
def _however_encoded(text: str) -> str:
    """A pattern for the text, with any of its characters percent-encoded."""
    return "".join(f"(?:{re.escape(letter)}|(?i:%{letter.encode().hex('%')}))" for letter in text)


def _fill(message: Any, credential: Credential, slot: Slot) -> bool:
    if not isinstance(message, dict):
        return False
    for key, values in slot.when.items():
        # Python holds 2.0 equal to 2 and True to 1, which the provider may not.
        if type(message.get(key)) not in (int, str) or message[key] not in values:
            return False
    *parents, last = slot.name.split(".")
    holder: Any = message
    for parent in parents:
        holder = holder.get(parent) if isinstance(holder, dict) else None
    if not isinstance(holder, dict) or holder.get(last) != credential.placeholder:
        return False
    holder[last] = credential.secret
    return True
