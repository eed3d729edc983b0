from collections.abc import Mapping

from portside.agents.hermes.channels import HermesMapping


class Telegram(HermesMapping):
    key = "telegram"
    allowlist = "allowedIds"
    extra = "telegram"
    patches = ("patch_telegram_updates.py", "patch_telegram_commands.py")

    def render_env(self, values: Mapping[str, str]) -> dict[str, str]:
        return {
            "TELEGRAM_BOT_TOKEN": values["botToken"],
            # Where reminders go. A private chat has its person's id.
            "TELEGRAM_HOME_CHANNEL": self.get_owner(values),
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
