"""Hermes's settings for Microsoft Teams."""

from portside.agents.hermes.channels import HermesMapping
from portside.spec import ChannelInputs, WebhookTarget


class Teams(HermesMapping):
    key = "teams"
    allowlist = "allowedUsers"
    extra = "teams"
    lowercase_ids = True
    webhook = WebhookTarget(3978, "/api/messages")

    def render_env(self, values: ChannelInputs) -> dict[str, str]:
        return {
            # Hermes compares this with the audience of each request's token, and case matters.
            "TEAMS_CLIENT_ID": values["appId"].lower(),
            "TEAMS_CLIENT_SECRET": values["clientSecret"],
            "TEAMS_TENANT_ID": values["tenantId"].lower(),
            "TEAMS_PORT": str(self.webhook.port),
        }


MAPPING = Teams()
