import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from portside.agents.openclaw import runtime
from portside.agents.openclaw.channels import ChannelMapping
from portside.plan.values import split_ids


class Slack(ChannelMapping):
    key = "slack"
    allowlist = "allowedUsers"
    groups_key = "channels"

    def render(self, values: Mapping[str, str]) -> dict[str, Any]:
        allowed = self.allowed(values)
        # To OpenClaw, an empty list of users means everybody.
        rooms = (split_ids(values["allowedChannels"]) or ["*"]) if allowed else []
        return {
            "mode": "socket",
            "botToken": values["botToken"],
            "appToken": values["appToken"],
            # OpenClaw gives up on a rejected token. A new name restarts the channel.
            "name": f"portside-{values['edition']}",
            **self.direct_messages(values),
            "groupPolicy": "allowlist" if allowed else "disabled",
            "channels": {room: {"enabled": True, "requireMention": True, "users": allowed} for room in rooms},
            # Otherwise anybody who invites the bot to a channel gets a turn of the model.
            "joinIntro": False,
        }

    def adapt(self, folder: Path) -> None:
        """Behind a proxy, Socket Mode is handed a dispatcher from OpenClaw's undici, which its own cannot use."""
        undici = folder / "node_modules" / "undici"
        if undici.is_dir():
            shutil.rmtree(undici)
        undici.symlink_to(f"{runtime.FOLDER}/node_modules/undici")


MAPPING = Slack()
