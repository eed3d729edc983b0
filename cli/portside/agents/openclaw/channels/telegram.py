"""OpenClaw's settings for Telegram."""

from portside.agents.mapping import Block
from portside.agents.openclaw.channels import OpenClawMapping
from portside.spec import PROXY_URL, ChannelInputs


class Telegram(OpenClawMapping):
    key = "telegram"
    allowlist = "allowedIds"

    def render(self, values: ChannelInputs) -> Block:
        return {
            # OpenClaw drops its update offset when this changes, which is when the bot does.
            "botToken": values["botToken"],
            # After a 401 OpenClaw never polls again. A new name restarts the channel, and keeps the offset.
            "name": f"portside-{values.credential_version}",
            # Without this, media downloads look the host up first, and the sandbox has no DNS.
            "proxy": PROXY_URL,
            **self.render_dm_policy(values),
            "groupPolicy": values["groupPolicy"],
            "groupAllowFrom": self.get_allowlist(values),
            "groups": {"*": {"requireMention": values["requireMention"] == "1"}},
        }


MAPPING = Telegram()
