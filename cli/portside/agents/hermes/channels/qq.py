"""Hermes's settings for QQ."""

from portside.agents.hermes.channels import HermesMapping
from portside.spec import ChannelInputs


class QQ(HermesMapping):
    key = "qqbot"
    allowlist = "allowedUsers"
    patches = ("patch_qq.py",)
    mentions_only = True

    def render_env(self, values: ChannelInputs) -> dict[str, str]:
        return {
            "QQ_APP_ID": values["appId"],
            "QQ_CLIENT_SECRET": values["clientSecret"],
            # This lists groups, and would admit everybody in them.
            "QQ_GROUP_ALLOWED_USERS": "",
            "QQBOT_HOME_CHANNEL": self.get_owner(values),
        }

    def render_access_env(self, values: ChannelInputs) -> dict[str, str]:
        """Rename the variables, since Hermes does not begin these with the platform's name."""
        return {name.replace("QQBOT_", "QQ_"): value for name, value in super().render_access_env(values).items()}


MAPPING = QQ()
