import re
from collections.abc import Mapping
from typing import Any

from portside.agents.openclaw.channels import OpenClawMapping
from portside.parsing.values import split_ids
from portside.spec import ChannelHealth


class WeChat(OpenClawMapping):
    key = "openclaw-weixin"
    allowlist = "allowedIds"
    paths = (
        ".openclaw/openclaw-weixin",
        ".openclaw/credentials/openclaw-weixin*",
        ".openclaw/media/inbound/openclaw-weixin*",
    )

    def render(self, values: Mapping[str, str]) -> dict[str, Any]:
        # It names the files of the account's cursor, so it is spelt as the plugin's own login would.
        name = re.sub(r"[^a-z0-9_-]+", "-", values["accountId"].lower()).strip("-_")[:64] or "default"
        # A new name restarts the channel, which is asleep if its last token went stale.
        account = {"token": values["botToken"], "baseUrl": values["baseUrl"], "name": f"portside-{values['edition']}"}
        return {"accounts": {name: account}, "allowFrom": self.get_allowlist(values)}

    def get_allowlist(self, values: Mapping[str, str]) -> list[str]:
        return split_ids(f"{values['userId']},{values[self.allowlist]}")

    def parse_health(self, account: Mapping[str, Any]) -> ChannelHealth:
        """The plugin never sets `connected`."""
        return super().parse_health({**account, "connected": not account.get("lastError")})


MAPPING = WeChat()
