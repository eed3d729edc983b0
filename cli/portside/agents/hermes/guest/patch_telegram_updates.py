"""Hermes has Telegram discard waiting messages at each start, which would lose those sent during a restart."""

from typing import Any

from telegram import Bot

_delete_webhook = Bot.delete_webhook


async def _keeping_updates(bot: Any, drop_pending_updates: bool | None = None, **options: Any) -> Any:
    return await _delete_webhook(bot, False, **options)


Bot.delete_webhook = _keeping_updates
