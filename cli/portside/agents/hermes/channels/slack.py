from collections.abc import Mapping
from typing import Any

from portside.agents.hermes.channels import HermesMapping
from portside.parsing.values import ANYONE, split_ids


class Slack(HermesMapping):
    key = "slack"
    allowlist = "allowedUsers"
    extra = "slack"

    def render_env(self, values: Mapping[str, str]) -> dict[str, str]:
        rooms = split_ids(values["allowedChannels"])
        return {
            "SLACK_BOT_TOKEN": values["botToken"],
            "SLACK_APP_TOKEN": values["appToken"],
            # Slack delivers a message for a person's id as a direct message.
            "SLACK_HOME_CHANNEL": self.get_owner(values),
            "SLACK_ALLOWED_CHANNELS": "" if ANYONE in rooms else ",".join(rooms),
        }

    def render_defaults(self) -> dict[str, Any]:
        """Otherwise each direct message opens a thread, and a conversation that remembers none before it."""
        return {"extra": {"dm_top_level_threads_as_sessions": False, "reply_in_thread": False}}


MAPPING = Slack()
