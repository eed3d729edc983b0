"""Hermes takes the bot's name out of `/runs@bot ID` with the space after it, and then knows no `/runsID`."""

import re
from typing import Any

from hermes_cli.plugins import PluginContext

_register = PluginContext.register_platform


def _patched(adapter: Any) -> Any:
    if clean := getattr(adapter, "_clean_bot_trigger_text", None):
        adapter._clean_bot_trigger_text = lambda text: clean(text and re.sub(r"^(/\w+)(@\w+)", r"\1 \2", text))
    return adapter


def _register_patched(context: Any, *more: Any, **named: Any) -> Any:
    """The adapter's class cannot be imported before Hermes loads it."""
    if named.get("name") == "telegram" and (build := named.get("adapter_factory")):
        named["adapter_factory"] = lambda config: _patched(build(config))
    return _register(context, *more, **named)


PluginContext.register_platform = _register_patched
