"""OpenClaw's settings for WeCom."""

from portside.agents.mapping import Block
from portside.agents.openclaw.channels import OpenClawMapping
from portside.spec import ChannelInputs


class WeCom(OpenClawMapping):
    key = "wecom"
    allowlist = "allowedUsers"
    plugin_revision = 3
    groups_key = "groups"
    members_key = "allowFrom"

    def render(self, values: ChannelInputs) -> Block:
        groups = self.render_groups(values)
        return {
            "botId": values["botId"],
            "secret": values["secret"],
            # The plugin gives up on a rejected secret. A new name restarts the channel.
            "name": f"portside-{values.credential_version}",
            **self.render_dm_policy(values),
            "groupPolicy": "allowlist" if groups else "disabled",
            "groups": groups,
        }


MAPPING = WeCom()
