"""A group's id and its members: each is refused, or is clean, and only a `*` stands for everybody."""

from portside import channels
from portside.errors import UsageError
from portside.parsing.groups import clean_group_id, clean_members

MANIFESTS = [manifest for manifest in channels.load_manifests().values() if manifest.groups]
SEEDS = ["\u22121001234".encode(), b"https://web.telegram.org/a/#-5", b"'C012AB3CD'", b"!r:m.test", b"42, 43", b"*"]


def feed(data):
    raw = data.decode(errors="surrogateescape")
    for manifest in MANIFESTS:
        for clean in (lambda *given: (clean_group_id(*given),), clean_members):
            try:
                values = clean(manifest, raw, "ada")
            except UsageError as refusal:
                assert refusal.remedy
                continue
            assert all(each.isprintable() and clean(manifest, each, "ada") == (each,) for each in values), manifest.id
            assert "*" not in values or set(raw) & set("*\uff0a\ufe61")
