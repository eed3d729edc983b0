"""OpenClaw's settings for Matrix."""

from portside.agents.mapping import Block
from portside.agents.openclaw.channels import OpenClawMapping
from portside.spec import ChannelInputs


class Matrix(OpenClawMapping):
    key = "matrix"
    allowlist = "allowedUsers"
    plugin_revision = 2
    groups_key = "groups"
    members_key = "users"
    paths = (".openclaw/matrix", ".openclaw/credentials/matrix*")
    account_paths = (".openclaw/matrix/accounts/{account}", ".openclaw/credentials/matrix/credentials-{account}.json")

    def render(self, values: ChannelInputs) -> Block:
        allowed = self.get_allowlist(values)
        return {
            # The plugin ignores proxy variables, so this is an alias on the sandbox's loopback.
            "homeserver": values["homeserver"],
            "network": {"dangerouslyAllowPrivateNetwork": True},
            "accessToken": values["accessToken"],
            # After a 401 the plugin stops syncing until its config changes. `name` would rename the bot's account.
            "deviceName": f"portside-{values.credential_version}",
            "encryption": True,
            "autoJoin": "always",
            # An introduction hands the room's history to the model, whoever wrote it.
            "joinIntro": False,
            "dm": {"policy": self.render_dm_policy(values)["dmPolicy"], "allowFrom": allowed},
            "groupPolicy": "allowlist" if allowed else "disabled",
            "groupAllowFrom": allowed,
            "groups": self.render_groups(values) if values.groups else {"*": {"requireMention": True}},
        }


MAPPING = Matrix()
