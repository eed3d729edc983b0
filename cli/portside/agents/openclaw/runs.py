"""The plugin that answers /runs, and tells the model and the chat which Portside commands replace OpenClaw's."""

from pathlib import Path
from typing import Any

from portside.agents import guidance
from portside.agents.openclaw.channels import get_mappings
from portside.spec import RUNS_VIEW, SETTINGS_DIR

ID = "portside-runs"
SOURCE = Path(__file__).with_name("runs_plugin")


def render_entry(name: str) -> dict[str, Any]:
    channels = {mapping.key: channel for channel, mapping in get_mappings().items()}
    replacements = {
        "`openclaw config set`, `openclaw configure` or `/config set`": f"`portside config edit {name}`",
        "`/update`, `openclaw update` or the gateway tool's `update.run`": f"`portside rebuild {name}`",
        "`openclaw doctor --fix`": f"`portside doctor {name} --fix`",
        "`openclaw gateway restart`, `start`, `stop` or `install`": f"`portside restart {name}`",
        "`openclaw plugins install`": f"run `node {SETTINGS_DIR}/extend.mjs plugin PACKAGE` yourself",
        "`openclaw mcp add`": f"run `node {SETTINGS_DIR}/extend.mjs mcp NAME COMMAND...` yourself",
    }
    texts = {"prompt": guidance.describe_sandbox("OpenClaw", name, replacements), "replies": _build_replies(name)}
    return {"enabled": True, "config": {"view": RUNS_VIEW, "channels": channels, **texts}}


def _build_replies(name: str) -> dict[str, str]:
    """Return the answers to the chat commands that cannot work in a sandbox, by the patterns that match them."""
    read_only = "OpenClaw runs in a Portside sandbox, where its config is read-only."
    shell = f"{read_only} In a shell on the host, run"
    edit = f"`portside config edit {name}`"
    end = r"(@\w+)?:?"
    return {
        rf"^/update{end}$": guidance.explain_update("OpenClaw", name),
        rf"^/config{end}\s+(un)?set\b": f"{shell} {edit}.",
        rf"^/allowlist{end}\s+(add|remove)\b": f"{shell} `portside channels set {name}` to change who is admitted.",
        rf"^/mcp{end}\s+(un)?set\b": f"{shell} {edit}, or ask me to add the server.",
        rf"^/plugins?{end}\s+(install|add)\b": f"{read_only} Ask me to install the plugin, which does work here.",
        rf"^/plugins?{end}\s+(en|dis)able\b": f"{shell} {edit}.",
    }
