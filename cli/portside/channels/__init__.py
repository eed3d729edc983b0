"""A channel is a folder here: `manifest.json`, and a `CHANNEL` object for what data cannot say."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from portside.errors import UsageError

if TYPE_CHECKING:
    from portside.channels.base import ChannelAdapter
    from portside.plan.manifest import ChannelManifest


def list_ids() -> list[str]:
    """By name. A channel's folder is named for its id, so this reads no manifest."""
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/manifest.json"))


@cache
def load_manifests() -> dict[str, "ChannelManifest"]:
    """By id, in menu order."""
    import json

    from portside.plan.manifest import ChannelManifest

    found = [
        ChannelManifest.from_json(json.loads(p.read_bytes())) for p in Path(__file__).parent.glob("*/manifest.json")
    ]
    return {manifest.id: manifest for manifest in sorted(found, key=lambda each: each.order)}


def get_manifest(channel_id: str) -> "ChannelManifest":
    found = load_manifests().get(channel_id.strip().lower())
    if found is None:
        raise UsageError("Portside has no channel of that name.", f"Use one of: {', '.join(load_manifests())}.")
    return found


def get_adapter(channel_id: str) -> "ChannelAdapter":
    channel: ChannelAdapter = import_module(f"{__name__}.{get_manifest(channel_id).id}").CHANNEL
    return channel
