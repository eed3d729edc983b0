"""Makes the WeCom adapter follow the plan's policies, hold replies while it reconnects, and report a lost socket."""

import asyncio
import os
from contextlib import suppress
from typing import Any

from gateway.platform_registry import PlatformRegistry

_HOLD_SECONDS = 10
_create = PlatformRegistry.create_adapter


def _apply_policies(adapter: Any) -> None:
    """No variable lists the groups, so the adapter passes them all on, and the gateway checks each sender."""
    adapter._dm_policy, adapter._group_policy = os.environ["WECOM_DM_POLICY"], os.environ["WECOM_GROUP_POLICY"]
    adapter._allow_from, adapter._group_allow_from = os.environ["WECOM_ALLOWED_USERS"].split(","), ["*"]


def _hold_while_reconnecting(adapter: Any) -> None:
    """The adapter replaces a lost socket, but would drop a reply meanwhile."""
    subscribed, open_connection, read_events = asyncio.Event(), adapter._open_connection, adapter._read_events

    async def open_and_report() -> None:
        try:
            await open_connection()
        except Exception as error:
            adapter._write_runtime_status_safe("reconnect", platform_state="retrying", error_message=str(error))
            # After a refusal the socket is still open, and the adapter would listen to it.
            await adapter._cleanup_ws()
            raise
        subscribed.set()

    async def read_until_lost() -> None:
        try:
            await read_events()
        finally:
            subscribed.clear()

    def hold(name: str) -> None:
        send = getattr(adapter, name)

        async def send_once_subscribed(*arguments: Any, **options: Any) -> Any:
            with suppress(TimeoutError):
                await asyncio.wait_for(subscribed.wait(), _HOLD_SECONDS)
            return await send(*arguments, **options)

        setattr(adapter, name, send_once_subscribed)

    adapter._open_connection, adapter._read_events = open_and_report, read_until_lost
    hold("_send_request")
    hold("_send_reply_request")


def _create_patched(registry: Any, name: str, config: Any) -> Any:
    adapter = _create(registry, name, config)
    if adapter and name == "wecom":
        _apply_policies(adapter)
        _hold_while_reconnecting(adapter)
    return adapter


PlatformRegistry.create_adapter = _create_patched
