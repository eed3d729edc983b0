"""OpenClaw's settings for WeChat."""

import re
from collections.abc import Mapping
from typing import Any

from portside.agents.mapping import Block
from portside.agents.openclaw.channels import OpenClawMapping
from portside.parsing.values import split_ids
from portside.spec import ChannelHealth, ChannelInputs


class WeChat(OpenClawMapping):
    key = "openclaw-weixin"
    allowlist = "allowedIds"
    paths = (
        ".openclaw/openclaw-weixin",
        ".openclaw/credentials/openclaw-weixin*",
        ".openclaw/media/inbound/openclaw-weixin*",
    )

    def render(self, values: ChannelInputs) -> Block:
        # The account's cursor files are named after this, so it is spelt as the plugin's own login spells it.
        name = re.sub(r"[^a-z0-9_-]+", "-", values["accountId"].lower()).strip("-_")[:64] or "default"
        # A new name restarts the channel, which pauses after its token is rejected.
        account = {
            "token": values["botToken"],
            "baseUrl": values["baseUrl"],
            "name": f"portside-{values.credential_version}",
        }
        return {"accounts": {name: account}, "allowFrom": self.get_allowlist(values)}

    def get_allowlist(self, values: ChannelInputs) -> list[str]:
        return split_ids(f"{values['userId']},{values[self.allowlist]}")

    def parse_health(self, account: Mapping[str, Any]) -> ChannelHealth:
        """Count the channel as connected unless it has an error, because the plugin never sets `connected`."""
        return super().parse_health({**account, "connected": not account.get("lastError")})


MAPPING = WeChat()
