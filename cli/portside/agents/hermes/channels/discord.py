from collections.abc import Mapping

from portside.agents.hermes.channels import ChannelMapping
from portside.plan.values import ANYONE, split_ids


class Discord(ChannelMapping):
    key = "discord"
    allowlist = "userId"
    extra = "discord"
    mends = ("chosen_servers.py",)

    def variables(self, values: Mapping[str, str]) -> dict[str, str]:
        return {
            "DISCORD_BOT_TOKEN": values["botToken"],
            "DISCORD_REQUIRE_MENTION": str(values["requireMention"] != "0").lower(),
            "DISCORD_SERVER_IDS": ",".join(split_ids(values["serverId"])),
            "DISCORD_ALLOWED_ROLES": "",
            "DISCORD_ALLOWED_CHANNELS": "",
        }

    def allowed(self, values: Mapping[str, str]) -> list[str]:
        """Hermes would match anything else against display names, which anybody can take."""
        return [entry for entry in super().allowed(values) if entry == ANYONE or entry.isdecimal()]


MAPPING = Discord()
