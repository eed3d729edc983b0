"""The chat channels. Each is a folder with a `manifest.json`, and an adapter, `CHANNEL`, that calls its provider.

The owner is the person who gets notices. A nonce is a one-time code that they send to the bot to prove who they are.
"""

from collections.abc import Iterable, Mapping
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
def load_manifests() -> Mapping[str, "ChannelManifest"]:
    """Return the channels' manifests by id, in menu order. An id such as `telegram:work` finds that account's."""
    import json

    from portside.plan.accounts import ByChannel
    from portside.plan.manifest import ChannelManifest

    paths = Path(__file__).parent.glob("*/manifest.json")
    manifests = (ChannelManifest.from_json(json.loads(path.read_bytes())) for path in paths)
    in_order = sorted(manifests, key=lambda manifest: manifest.order)
    return ByChannel({manifest.id: manifest for manifest in in_order}, ChannelManifest.for_account)


def get_manifest(channel_id: str) -> "ChannelManifest":
    """Return the manifest of a channel or of one of its accounts, named as a user may type it."""
    from portside.plan.accounts import check_name

    channel, colon, account = (part.strip() for part in channel_id.lower().partition(":"))
    if not (manifest := load_manifests().get(channel)):
        remedy = f"Use one of: {', '.join(load_manifests())}."
        # A service's other brand is a choice of its `domain` setting.
        for each in load_manifests().values():
            if any(item.id == "domain" and channel in item.choices for item in each.settings):
                remedy = f"Use {each.channel_id}, which covers {channel} too."
        raise UsageError("Portside has no channel of that name.", remedy)
    if colon:
        check_name(channel, account)
    return manifest.for_account(account) if colon else manifest


def sort_accounts(account_ids: Iterable[str]) -> list[str]:
    """Return the accounts in menu order, without those of a channel that Portside does not have."""
    manifests = load_manifests()
    return sorted(filter(manifests.__contains__, account_ids), key=lambda key: (manifests[key].order, key))


def preload_adapters(channel_ids: Iterable[str]) -> None:
    """Import the clients before any call, since threads that import a package together can see it half loaded."""
    from portside.net.preload import preload_aiohttp

    preload_aiohttp()
    for channel_id in filter(load_manifests().__contains__, channel_ids):
        get_adapter(channel_id)


def get_adapter(channel_id: str) -> "ChannelAdapter":
    channel: ChannelAdapter = import_module(f"{__name__}.{get_manifest(channel_id).channel_id}").CHANNEL
    return channel
