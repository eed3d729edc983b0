"""A backup's envelope is accepted only with the right checksum, and is otherwise refused."""

import hashlib
import tempfile

import pyrage

from portside.errors import UsageError
from portside.flows.backup.envelope import Envelope

# The passphrase is skipped, since checking one takes a second.
KEY = pyrage.x25519.Identity.from_str("AGE-SECRET-KEY-1GFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPQ4EGAEX")
SEEDS = [
    b"portside-backup 1 0.2.0\nplain\npayload",
    b"portside-backup 1 0.2.0\nage YWdl\n" + pyrage.encrypt(b"payload", [KEY.to_public()]),
    b"portside-backup 2 9.0\n",
]


def feed(data):
    for whole in (data, data + hashlib.sha256(data).digest()):
        with tempfile.TemporaryFile() as file:
            file.write(whole)
            file.seek(0)
            try:
                envelope = Envelope.parse(file)
                envelope.verify(lambda _: None)
                envelope.extract(KEY, len)
            except UsageError as refusal:
                assert refusal.remedy
            else:
                assert hashlib.sha256(whole[:-32]).digest() == whole[-32:]
