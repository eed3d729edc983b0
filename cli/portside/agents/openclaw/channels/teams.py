from collections.abc import Mapping
from typing import Any

from portside.agents.openclaw.channels import ChannelMapping
from portside.spec import Webhook

_WEBHOOK = Webhook(3978, "/api/messages")


class Teams(ChannelMapping):
    key = "msteams"
    allowlist = "allowedUsers"
    webhook = _WEBHOOK

    def render(self, values: Mapping[str, str]) -> dict[str, Any]:
        return {
            # It is compared with the audience of each request's token, letter for letter.
            "appId": values["appId"].lower(),
            "appPassword": values["clientSecret"],
            "tenantId": values["tenantId"].lower(),
            "webhook": {"port": _WEBHOOK.port, "path": _WEBHOOK.path},
            **self.direct_messages(values),
            "groupPolicy": "allowlist" if self.allowed(values) else "disabled",
            "groupAllowFrom": self.allowed(values),
            "requireMention": values["requireMention"] != "0",
            # It would greet anyone who installs the app.
            "welcomeCard": False,
        }

    def allowed(self, values: Mapping[str, str]) -> list[str]:
        return [entry.lower() for entry in super().allowed(values)]


MAPPING = Teams()
