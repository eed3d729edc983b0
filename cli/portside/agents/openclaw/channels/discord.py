"""OpenClaw's settings for Discord."""

from portside.agents.mapping import Block
from portside.agents.openclaw.channels import OpenClawMapping
from portside.parsing.values import split_ids
from portside.spec import PROXY_URL, ChannelInputs


class Discord(OpenClawMapping):
    key = "discord"
    allowlist = "userId"
    groups_key = "guilds"

    def render(self, values: ChannelInputs) -> Block:
        allowed = self.get_allowlist(values)
        # To OpenClaw, an empty list of users means everybody.
        servers = (split_ids(values["serverId"]) or ["*"]) if allowed else []
        rule = {"requireMention": values["requireMention"] != "0", "users": allowed}
        return {
            "token": values["botToken"],
            # OpenClaw gives up on a rejected token. A new name restarts the channel.
            "name": f"portside-{values.credential_version}",
            # The gateway's socket ignores HTTPS_PROXY.
            "proxy": PROXY_URL,
            **self.render_dm_policy(values),
            "groupPolicy": "allowlist" if allowed else "disabled",
            "guilds": dict.fromkeys(servers, rule),
            # Otherwise anybody who adds the bot to a server gets a turn of the model.
            "joinIntro": False,
        }


MAPPING = Discord()
