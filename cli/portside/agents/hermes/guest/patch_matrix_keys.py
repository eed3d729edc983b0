"""Keeps Matrix connected whatever the state of its encryption keys.

Hermes would refuse to connect with a stale key store, and try to delete a device that has other keys. Here it goes on
without encryption instead. Hermes would also drop a message that arrives together with its key.
"""

import logging
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from gateway.platform_registry import PlatformRegistry
from mautrix.client.encryption_manager import DecryptionDispatcher
from mautrix.errors import MatrixConnectionError, MatrixRequestError

_REMEDY = "Log the bot in again, and give the new token to `portside channels rotate`"
_KEY_SECONDS = 10
_create_adapter = PlatformRegistry.create_adapter
_decrypt = DecryptionDispatcher.handle


async def _publish_keys(client: Any, machine: Any) -> None:
    found = await client.query_keys({client.mxid: [client.device_id]})
    if published := found.device_keys.get(client.mxid, {}).get(client.device_id):
        if not machine.account or published.ed25519 != machine.account.signing_key:
            raise RuntimeError(f"the device {client.device_id} has keys that this sandbox does not hold. {_REMEDY}")
    elif not machine.account or machine.account.shared:
        # A new token is a new device, which must not take over the identity of the old one.
        await machine.crypto_store.delete()
        machine.crypto_store._account = None
        await machine.load()
    await machine.share_keys()


async def _verify_keys(client: Any, machine: Any) -> bool:
    """Return False to have Hermes connect again later. After an exception, it goes on without encryption."""
    try:
        await _publish_keys(client, machine)
    except (MatrixConnectionError, MatrixRequestError, TimeoutError) as error:
        if getattr(error, "http_status", 503) not in (429, 502, 503, 504):
            raise RuntimeError(f"the homeserver refused the device's keys ({error}). {_REMEDY}") from error
        logging.getLogger(__name__).warning("Cannot publish the Matrix device's keys yet: %s", error)
        return False
    return True


def _create_verifying_adapter(registry: Any, name: str, *arguments: Any, **options: Any) -> Any:
    adapter = _create_adapter(registry, name, *arguments, **options)
    if adapter and name == "matrix":
        if not hasattr(adapter, "_verify_device_keys_on_server"):
            # Another version of Hermes may check its keys elsewhere, and delete the device there.
            adapter._encryption = False
        adapter._verify_device_keys_on_server = _verify_keys
    return adapter


async def _decrypt_with_key(dispatcher: Any, event: Any) -> None:
    machine, session = dispatcher.client.crypto, getattr(event.content, "session_id", None)
    if session and not await machine.crypto_store.has_group_session(event.room_id, session):
        await machine.wait_for_session(event.room_id, session, _KEY_SECONDS)
    await _decrypt(dispatcher, event)


if find_spec("olm"):
    from mautrix.crypto import OlmMachine
    from olm import OlmAccountError

    _load, _share_keys = OlmMachine.load, OlmMachine._share_keys

    async def _load_if_readable(machine: Any) -> None:
        # An imported store may have another passphrase. The machine then has no account, which _publish_keys handles.
        with suppress(OlmAccountError):
            await _load(machine)

    async def _share_keys_of_this_device(machine: Any, count: int | None) -> None:
        # The proxy sends a new token a moment before Hermes reconnects, and these keys would spoil the new device.
        if (await machine.client.whoami()).device_id != machine.client.device_id:
            return
        for _ in range(machine.account.max_one_time_keys):
            try:
                await _share_keys(machine, count)
                return
            except MatrixRequestError as error:
                if not machine.account.shared or "already exists" not in str(error):
                    raise
                # A restored store repeats the ids of one-time keys that were published after its backup.
                machine.account.mark_keys_as_published()

    OlmMachine.load, OlmMachine._share_keys = _load_if_readable, _share_keys_of_this_device
    PlatformRegistry.create_adapter = _create_verifying_adapter
    DecryptionDispatcher.handle = _decrypt_with_key
