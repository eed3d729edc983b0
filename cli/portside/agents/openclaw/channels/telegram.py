from collections.abc import Mapping
from typing import Any

from portside.agents.openclaw.channels import OpenClawMapping
from portside.spec import PROXY_URL


class Telegram(OpenClawMapping):
    key = "telegram"
    allowlist = "allowedIds"

    def render(self, values: Mapping[str, str]) -> dict[str, Any]:
        return {
            # OpenClaw drops its update offset when this changes, which is when the bot does.
            "botToken": values["botToken"],
            # After a 401 OpenClaw never polls again. A new name restarts the channel, and keeps the offset.
            "name": f"portside-{values['edition']}",
            # Without it, media downloads look the host up first, and the sandbox has no DNS.
            "proxy": PROXY_URL,
            **self.render_dm_policy(values),
            "groupPolicy": values["groupPolicy"],
            "groupAllowFrom": self.get_allowlist(values),
            "groups": {"*": {"requireMention": values["requireMention"] == "1"}},
        }


MAPPING = Telegram()
