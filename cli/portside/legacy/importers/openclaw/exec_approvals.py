"""Keeps an older install's exec-approvals.json in force. A newer install has its approvals in its database.

OpenClaw runs no command while that file is in its state folder, so the copy gets another name, and a plugin of
Portside's loads it at the first start. The overrides get the same limits, which hold even if that fails.
"""

import json
from typing import Any

from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.openclaw.config import OpenClawConfig
from portside.legacy.importers.openclaw.layout import InstallLayout
from portside.legacy.importers.openclaw.state_db import OpenClawState
from portside.legacy.importers.values import map_scalars, omit, to_text
from portside.parsing.json_fields import get_dict

# tools_plugin/approvals.mjs reads this file, below the state folder.
STAGED_FILE = "state/portside-exec-approvals.json"
# Each from the loosest to the strictest.
_LEVELS = {"security": ("full", "allowlist", "deny"), "ask": ("off", "on-miss", "always")}
_MODES = {
    "full": ("full", "off"),
    "allowlist": ("allowlist", "off"),
    "ask": ("allowlist", "on-miss"),
    "auto": ("allowlist", "on-miss"),
    "deny": ("deny", "off"),
}


class ExecApprovals:
    def __init__(self, config: OpenClawConfig, layout: InstallLayout, state_db: OpenClawState) -> None:
        path = config.state_dir / "exec-approvals.json"
        written = state_db.read_file(path)
        if path.exists() and not isinstance(written, dict):
            remedy = f"To allow them, set tools.exec.mode with `portside config edit {NAME_SLOT}`."
            config.skip(f"The agent runs no commands, since {path} cannot be read. {remedy}")
            self._document: dict[str, Any] = {"defaults": {"security": "deny"}}
            self.staged_text = ""
            return
        # The socket is that of the old machine's companion app.
        self._document = omit(get_dict(written), "socket")
        moved = map_scalars(self._document, lambda text: layout.rewrite_paths(text) if isinstance(text, str) else text)
        has_rules = get_dict(written, "defaults") or get_dict(written, "agents")
        self.staged_text = json.dumps(moved | {"version": 1}) if has_rules else ""

    def restrict(self, settings: dict[str, Any]) -> None:
        """Make each agent's `tools.exec` at least as strict as its approvals."""
        entries = get_dict(settings, "agents", "entries")
        shared = get_dict(settings, "tools", "exec")
        for name, owner in entries.items() or [("main", settings)]:
            own = get_dict(owner, "tools", "exec")
            before = _read_levels(shared) | _read_levels(own)
            agents = get_dict(self._document, "agents")
            # Older files have the main agent under `default`.
            names = ("*", *(["default"] if name == "main" else []), name)
            approved = _read_levels(get_dict(self._document, "defaults"))
            for each in names:
                approved |= _read_levels(get_dict(agents, each))
            after = {key: max(before.get(key, 0), approved.get(key, 0)) for key in _LEVELS}
            if any(level > before.get(key, 0) for key, level in after.items()):
                pair = {key: _LEVELS[key][level] for key, level in after.items()}
                mode = next((mode for mode, same in _MODES.items() if same == tuple(pair.values())), "")
                policy = {"mode": "deny"} if pair["security"] == "deny" else {"mode": mode} if mode else pair
                owner["tools"] = get_dict(owner, "tools") | {"exec": omit(own, "mode", *_LEVELS) | policy}


def _read_levels(policy: dict[str, Any]) -> dict[str, int]:
    mode = _MODES.get(to_text(policy.get("mode")))
    written = dict(zip(_LEVELS, mode, strict=True)) if mode else policy
    return {key: levels.index(written[key]) for key, levels in _LEVELS.items() if written.get(key) in levels}
