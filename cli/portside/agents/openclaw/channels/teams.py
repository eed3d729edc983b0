from collections.abc import Mapping
from typing import Any

from portside.agents.openclaw.channels import OpenClawMapping
from portside.spec import WebhookTarget

_WEBHOOK = WebhookTarget(3978, "/api/messages")


class Teams(OpenClawMapping):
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
            **self.render_dm_policy(values),
            "groupPolicy": "allowlist" if self.get_allowlist(values) else "disabled",
            "groupAllowFrom": self.get_allowlist(values),
            "requireMention": values["requireMention"] != "0",
            # It would greet anyone who installs the app.
            "welcomeCard": False,
        }

    def get_allowlist(self, values: Mapping[str, str]) -> list[str]:
        return [entry.lower() for entry in super().get_allowlist(values)]


MAPPING = Teams()
