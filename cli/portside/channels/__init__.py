"""A channel is a folder here: `manifest.json`, and a `CHANNEL` object for what data cannot say."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from portside.errors import BadInput

if TYPE_CHECKING:
    from portside.channels.base import Channel
    from portside.plan.manifest import Manifest


def ids() -> list[str]:
    """By name. A channel's folder is named for its id, so this reads no manifest."""
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/manifest.json"))


@cache
def manifests() -> dict[str, "Manifest"]:
    """By id, in menu order."""
    import json

    from portside.plan.manifest import Manifest

    found = [Manifest.from_json(json.loads(p.read_bytes())) for p in Path(__file__).parent.glob("*/manifest.json")]
    return {manifest.id: manifest for manifest in sorted(found, key=lambda each: each.order)}


def manifest(channel_id: str) -> "Manifest":
    found = manifests().get(channel_id.strip().lower())
    if found is None:
        raise BadInput("Portside has no channel of that name.", f"Use one of: {', '.join(manifests())}.")
    return found


def behaviour(channel_id: str) -> "Channel":
    channel: Channel = import_module(f"{__name__}.{manifest(channel_id).id}").CHANNEL
    return channel
