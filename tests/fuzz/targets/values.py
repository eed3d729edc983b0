"""Id lists, phone numbers, addresses and choices: each is refused, or comes out in a form that is already clean."""

from portside import channels
from portside.errors import UsageError
from portside.parsing.values import ANYONE, clean_value, split_ids

INPUTS = [item for manifest in channels.load_manifests().values() for item in manifest.settings]
SEEDS = [
    b"42; 43 42, *",
    b'["U012AB", "W345CD"]',
    b"+1 (555) 010-0199 +44 (0)20 7946 0958, 15550100199:3@s.whatsapp.net 0049301234567",
    "\uff14\uff12\u300143".encode(),
    b"@ann:example.org",
    b"HTTPS://[::1]:8448/a/",
    b"yes",
    b"03978",
]


def feed(data):
    raw = data.decode(errors="surrogateescape")
    for item in INPUTS:
        try:
            value = clean_value(item, raw)
        except UsageError as refusal:
            assert refusal.message
            continue
        assert value.isprintable(), item.variable
        assert clean_value(item, value) == value, item.variable
        if item.allowlist and ANYONE in split_ids(value):
            assert set(raw) & set("*\uff0a\ufe61"), item.variable
