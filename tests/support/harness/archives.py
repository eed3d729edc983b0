"""Writes backups of format 1 as docs/reference/backup-format.md describes it, with none of Portside's code.

Every later release must open these, so this file does not follow the product.
"""

import base64
import hashlib
import io
import json
import tarfile

import pyrage
import zstandard

TOKEN = "7000000001:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw1"
MODEL_KEY = "sk-of-the-first-format-0123456789abcdef"


def digest(secret):
    return hashlib.sha256(secret.encode()).hexdigest()


def member(name, content=b"", kind=tarfile.REGTYPE, **fields):
    entry = tarfile.TarInfo(name)
    entry.type, entry.size = kind, len(content)
    for field, value in fields.items():
        setattr(entry, field, value)
    return entry, content


def folder(name):
    return member(name, kind=tarfile.DIRTYPE, mode=0o755)


HOME = [folder("home/.tiny"), folder("home/.tiny/state"), member("home/.tiny/state/history", b"plum\n")]
MANIFEST = {
    "taken": "2026-01-02T03:04:05Z",
    "id": "0123456789ab",
    "engine": "bubblewrap",
    "plan": {
        "schemaVersion": 1,
        "sandboxName": "ada",
        "agent": "tiny",
        "workflow": "onboard",
        "channels": [
            {
                "channelId": "telegram",
                "authMode": "token-paste",
                "configured": True,
                "active": True,
                "disabled": False,
                "inputs": [{"inputId": "allowedIds", "sourceEnv": "TELEGRAM_ALLOWED_IDS", "value": "42"}],
            }
        ],
        "disabledChannels": [],
        "credentialBindings": [
            {
                "channelId": "telegram",
                "providerEnvKey": "TELEGRAM_BOT_TOKEN",
                "credentialAvailable": True,
                "credentialHash": digest(TOKEN),
            }
        ],
    },
    "agentVersion": "1.0",
    "model": {"provider": "openai", "model": "gpt-5-mini", "url": "", "key": digest(MODEL_KEY), "checked": True},
    "bots": {"telegram": {"seed": "00112233aabbccdd", "identity": "7000000001", "label": "@ada_bot", "checked": True}},
    "network": "open",
    "allowedHosts": ["docs.example"],
    "deniedHosts": ["*.ads.example"],
    "toolKeys": [{"variable": "MY_KEY", "hash": digest("k"), "preset": "", "host": "api.example", "header": "X-Key"}],
    "timezone": "Asia/Tokyo",
    "overrides": '{"tone": "dry"}',
    "notices": ["telegram"],
    "hadAutostart": True,
    "hadShares": ["photos"],
    "secrets": [],
}


def archive(home=HOME, *, passphrase="", text=None, first_line=b"portside-backup 1 0.3.0\n", spoil=bytes, **changes):
    """`text` stands in for the manifest. `spoil` alters the payload, under a checksum that is right."""
    sizes = {"homeFiles": len(home), "homeBytes": sum(len(content) for _, content in home)}
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for entry, content in [member("manifest.json", text or json.dumps(MANIFEST | sizes | changes).encode()), *home]:
            tar.addfile(entry, io.BytesIO(content))
    payload, second_line = zstandard.compress(stream.getvalue()), b"plain\n"
    if passphrase:
        identity = pyrage.x25519.Identity.generate()
        second_line = b"age %s\n" % base64.b64encode(pyrage.passphrase.encrypt(f"{identity}\n".encode(), passphrase))
        payload = pyrage.encrypt(payload, [identity.to_public()])
    whole = first_line + second_line + spoil(payload)
    return whole + hashlib.sha256(whole).digest()


def unpacked(path):
    """The tar stream of an archive that is not encrypted."""
    return zstandard.ZstdDecompressor().stream_reader(path.read_bytes()[:-32].split(b"\n", 2)[2]).read()
