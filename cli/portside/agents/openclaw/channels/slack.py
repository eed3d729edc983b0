"""OpenClaw's settings for Slack."""

from portside.agents.mapping import Block
from portside.agents.openclaw.channels import OpenClawMapping
from portside.parsing.values import split_ids
from portside.spec import ChannelInputs


class Slack(OpenClawMapping):
    key = "slack"
    allowlist = "allowedUsers"
    groups_key = "channels"

    def render(self, values: ChannelInputs) -> Block:
        allowed = self.get_allowlist(values)
        # To OpenClaw, an empty list of users means everybody.
        rooms = (split_ids(values["allowedChannels"]) or ["*"]) if allowed else []
        return {
            "mode": "socket",
            "botToken": values["botToken"],
            "appToken": values["appToken"],
            # OpenClaw gives up on a rejected token. A new name restarts the channel.
            "name": f"portside-{values.credential_version}",
            **self.render_dm_policy(values),
            "groupPolicy": "allowlist" if allowed else "disabled",
            "channels": {room: {"enabled": True, "requireMention": True, "users": allowed} for room in rooms},
            # Otherwise anybody who invites the bot to a channel gets a turn of the model.
            "joinIntro": False,
        }


MAPPING = Slack()
