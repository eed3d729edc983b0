"""Answers /runs with a finished reply from Portside's view. OpenClaw's twin is openclaw/runs_plugin/index.mjs."""

import asyncio
import json
import re
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_UNREADABLE = "The runs cannot be read from here just now. In a shell, run: portside runs list"
# Hermes tells a command nothing but its arguments.
_platform = ContextVar("platform", default="")


def _choose_reply(replies: dict[str, Any], word: str) -> object:
    if word in ("", "list", "status"):
        return replies[word or "list"]
    if word in replies["actions"]:
        return replies["actions"][word]
    if not re.fullmatch("[0-9a-f]{1,8}", word):
        return replies["help"]
    matches = [text for run_id, text in replies["runs"].items() if run_id.startswith(word)]
    return matches[0] if len(matches) == 1 else replies["ambiguous" if matches else "unknown"]


def answer(path: str, channel: str | None, words: str) -> str:
    try:
        view = json.loads(Path(path).read_bytes())
        text = _choose_reply(view["replies"][view["channels"].get(channel, 0)], next(iter(words.split()), "").lower())
        return text if view["version"] == 1 and isinstance(text, str) and text else _UNREADABLE
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return _UNREADABLE


class Plugin:
    def __init__(self, view: str, channels: Mapping[str, str]) -> None:
        self._view, self._channels = view, channels
        self._sending: set[asyncio.Task[Any]] = set()

    def register(self, context: Any) -> None:
        context.register_command("runs", self._answer, "Look up Portside's runs", args_hint="[ID or status]")
        context.register_hook("pre_gateway_dispatch", self._before_dispatch)

    def _answer(self, words: str) -> str:
        return answer(self._view, self._channels.get(_platform.get()), words)

    def _before_dispatch(self, event: Any, gateway: Any, **_: Any) -> dict[str, str] | None:
        """Route /runs. This hook sees strangers' messages too, but Hermes drops those before it runs a command."""
        if event.get_command() != "runs":
            return None
        source = event.source
        _platform.set(source.platform.value)
        # On later lines, an adapter may have added the message's formatting and attachments.
        line = event.text.splitlines()[0]
        if gateway._session_key_for_source(source) not in gateway._running_agents:
            return {"action": "rewrite", "text": line}
        # During a turn, Hermes would interrupt the model and hand it the command as a message.
        if gateway._is_user_authorized(source):
            text = self._answer(" ".join(line.split()[1:]))
            thread = gateway._thread_metadata_for_source(source)
            task = asyncio.create_task(gateway._adapter_for_source(source).send(source.chat_id, text, metadata=thread))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)
        return {"action": "skip", "reason": "/runs during a turn"}


def install(view: str, channels: Mapping[str, str]) -> None:
    """Register the plugin by a patch. Hermes loads only plugins that its config lists, from its install or home."""
    from hermes_cli import commands, plugins

    plugin = Plugin(view, channels)
    discover, skips_queue = plugins.PluginManager.discover_and_load, commands.should_bypass_active_session

    def discover_with_ours(manager: Any, *args: Any, **kwargs: Any) -> None:
        discover(manager, *args, **kwargs)
        if manager._plugin_commands.get("runs", {}).get("plugin") != "portside-runs":
            plugin.register(plugins.PluginContext(plugins.PluginManifest(name="portside-runs"), manager))

    plugins.PluginManager.discover_and_load = discover_with_ours
    commands.should_bypass_active_session = lambda name: name == "runs" or skips_queue(name)
