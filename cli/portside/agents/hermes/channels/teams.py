from collections.abc import Mapping

from portside.agents.hermes.channels import HermesMapping
from portside.spec import WebhookTarget

_WEBHOOK = WebhookTarget(3978, "/api/messages")


class Teams(HermesMapping):
    key = "teams"
    allowlist = "allowedUsers"
    extra = "teams"
    webhook = _WEBHOOK

    def render_env(self, values: Mapping[str, str]) -> dict[str, str]:
        return {
            # It is compared with the audience of each request's token, letter for letter.
            "TEAMS_CLIENT_ID": values["appId"].lower(),
            "TEAMS_CLIENT_SECRET": values["clientSecret"],
            "TEAMS_TENANT_ID": values["tenantId"].lower(),
            "TEAMS_PORT": str(_WEBHOOK.port),
        }

    def get_allowlist(self, values: Mapping[str, str]) -> list[str]:
        return [entry.lower() for entry in super().get_allowlist(values)]


MAPPING = Teams()
