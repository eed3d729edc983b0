"""Makes Hermes keep the Telegram messages that were sent during a restart, and understand `/runs@bot ID`."""

import re
from typing import Any

from hermes_cli.plugins import PluginContext
from telegram import Bot

_register, _delete_webhook = PluginContext.register_platform, Bot.delete_webhook


async def _delete_webhook_only(bot: Any, drop_pending_updates: bool | None = None, **kwargs: Any) -> Any:
    """Keep the waiting messages, which Hermes asks Telegram to discard at each start."""
    return await _delete_webhook(bot, False, **kwargs)


def _patch_adapter(adapter: Any) -> Any:
    """Put a space before `@bot`. Hermes removes the name with the space after it, which would leave `/runsID`."""
    if clean := getattr(adapter, "_clean_bot_trigger_text", None):
        adapter._clean_bot_trigger_text = lambda text: clean(text and re.sub(r"^(/\w+)(@\w+)", r"\1 \2", text))
    return adapter


def _register_patched(context: Any, *args: Any, **kwargs: Any) -> Any:
    """Patch each adapter as it is built, because its class cannot be imported before Hermes loads it."""
    if kwargs.get("name") == "telegram" and (build := kwargs.get("adapter_factory")):
        kwargs["adapter_factory"] = lambda config: _patch_adapter(build(config))
    return _register(context, *args, **kwargs)


PluginContext.register_platform, Bot.delete_webhook = _register_patched, _delete_webhook_only
