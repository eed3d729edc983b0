from collections.abc import Mapping

from portside.agents.hermes.channels import ChannelMapping
from portside.spec import Webhook

_WEBHOOK = Webhook(3978, "/api/messages")


class Teams(ChannelMapping):
    key = "teams"
    allowlist = "allowedUsers"
    extra = "teams"
    webhook = _WEBHOOK

    def variables(self, values: Mapping[str, str]) -> dict[str, str]:
        return {
            # It is compared with the audience of each request's token, letter for letter.
            "TEAMS_CLIENT_ID": values["appId"].lower(),
            "TEAMS_CLIENT_SECRET": values["clientSecret"],
            "TEAMS_TENANT_ID": values["tenantId"].lower(),
            "TEAMS_PORT": str(_WEBHOOK.port),
        }

    def allowed(self, values: Mapping[str, str]) -> list[str]:
        return [entry.lower() for entry in super().allowed(values)]


MAPPING = Teams()
