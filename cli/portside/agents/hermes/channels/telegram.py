from collections.abc import Mapping

from portside.agents.hermes.channels import ChannelMapping


class Telegram(ChannelMapping):
    key = "telegram"
    allowlist = "allowedIds"
    extra = "telegram"
    mends = ("keep_updates.py", "telegram.py")

    def variables(self, values: Mapping[str, str]) -> dict[str, str]:
        return {
            "TELEGRAM_BOT_TOKEN": values["botToken"],
            # Where reminders go. A private chat has its person's id.
            "TELEGRAM_HOME_CHANNEL": self.owner(values),
            "TELEGRAM_REQUIRE_MENTION": str(values["requireMention"] == "1").lower(),
            "TELEGRAM_GROUP_ALLOWED_USERS": "",
            "TELEGRAM_GROUP_ALLOWED_CHATS": "*" if values["groupPolicy"] == "open" else "",
            # The groups that it answers in. No chat has the id 0.
            "TELEGRAM_ALLOWED_CHATS": "0" if values["groupPolicy"] == "disabled" else "",
            "TELEGRAM_GUEST_MODE": "false",
            # Without both, it asks public resolvers for spare addresses. This one is never dialled.
            "TELEGRAM_FALLBACK_IPS": "149.154.167.220",
            "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "true",
        }


MAPPING = Telegram()
