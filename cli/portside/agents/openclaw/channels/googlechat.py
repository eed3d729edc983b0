from collections.abc import Mapping
from typing import Any

from portside.agents.openclaw.channels import OpenClawMapping
from portside.spec import WebhookTarget

# The gateway's own port, so nothing but this path may be forwarded.
_WEBHOOK = WebhookTarget(18789, "/googlechat")


class GoogleChat(OpenClawMapping):
    key = "googlechat"
    allowlist = "allowFrom"
    webhook = _WEBHOOK

    def render(self, values: Mapping[str, str]) -> dict[str, Any]:
        allowed = self.get_allowlist(values)
        return {
            "serviceAccount": values["serviceAccount"],
            "audienceType": "project-number" if values["audienceType"] == "project-number" else "app-url",
            "audience": values["audience"],
            **({"appPrincipal": values["appPrincipal"]} if values["appPrincipal"] else {}),
            "webhookPath": _WEBHOOK.path,
            **self.render_dm_policy(values),
            # Here it means the address that Google gives for the sender. Display names are never matched.
            "dangerouslyAllowNameMatching": any("@" in entry for entry in allowed),
            "groupPolicy": "allowlist" if allowed else "disabled",
            "groupAllowFrom": allowed,
            "groups": {"*": {"requireMention": True}},
        }


MAPPING = GoogleChat()
