"""OpenClaw's settings for Slack."""

from portside.agents.mapping import Block, Values
from portside.agents.openclaw.channels import OpenClawMapping
from portside.parsing.values import split_ids


class Slack(OpenClawMapping):
    key = "slack"
    allowlist = "allowedUsers"
    groups_key = "channels"

    def render(self, values: Values) -> Block:
        allowed = self.get_allowlist(values)
        # To OpenClaw, an empty list of users means everybody.
        rooms = (split_ids(values["allowedChannels"]) or ["*"]) if allowed else []
        return {
            "mode": "socket",
            "botToken": values["botToken"],
            "appToken": values["appToken"],
            # OpenClaw gives up on a rejected token. A new name restarts the channel.
            "name": f"portside-{values['edition']}",
            **self.render_dm_policy(values),
            "groupPolicy": "allowlist" if allowed else "disabled",
            "channels": {room: {"enabled": True, "requireMention": True, "users": allowed} for room in rooms},
            # Otherwise anybody who invites the bot to a channel gets a turn of the model.
            "joinIntro": False,
        }


MAPPING = Slack()
