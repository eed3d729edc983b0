"""The chat channels. Each is a folder with a `manifest.json`, and an adapter, `CHANNEL`, that calls its provider.

The owner is the person who gets notices. A nonce is a one-time code that they send to the bot to prove who they are.
"""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from portside.errors import UsageError

if TYPE_CHECKING:
    from portside.channels.base import ChannelAdapter
    from portside.plan.manifest import ChannelManifest


def list_ids() -> list[str]:
    """Return the ids, sorted. A channel's folder is named for its id, so this reads no manifest."""
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/manifest.json"))


@cache
def load_manifests() -> dict[str, "ChannelManifest"]:
    """Return the manifests by id, in menu order."""
    import json

    from portside.plan.manifest import ChannelManifest

    paths = Path(__file__).parent.glob("*/manifest.json")
    manifests = (ChannelManifest.from_json(json.loads(path.read_bytes())) for path in paths)
    return {manifest.id: manifest for manifest in sorted(manifests, key=lambda manifest: manifest.order)}


def get_manifest(channel_id: str) -> "ChannelManifest":
    if manifest := load_manifests().get(channel_id.strip().lower()):
        return manifest
    raise UsageError("Portside has no channel of that name.", f"Use one of: {', '.join(load_manifests())}.")


def preload_adapters(channel_ids: Iterable[str]) -> None:
    """Import the clients before any call, since threads that import a package together can see it half loaded."""
    import_module("aiohttp")
    for channel_id in load_manifests().keys() & channel_ids:
        get_adapter(channel_id)


def get_adapter(channel_id: str) -> "ChannelAdapter":
    channel: ChannelAdapter = import_module(f"{__name__}.{get_manifest(channel_id).id}").CHANNEL
    return channel
