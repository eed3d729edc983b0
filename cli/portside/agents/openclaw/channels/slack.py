from collections.abc import Mapping
from typing import Any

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


MAPPING = Slack()
