"""Hermes's settings for Google Chat."""

import hashlib

from portside.agents.hermes.channels import HermesMapping
from portside.spec import CA_BUNDLE, ChannelInputs, WebhookTarget


class GoogleChat(HermesMapping):
    key = "google_chat"
    allowlist = "allowFrom"
    extra = "googlechat"
    patches = ("patch_googlechat.py",)
    paths = (".hermes/google_chat_*",)
    lowercase_ids = True
    # This is the port of Hermes's API server, so nothing but this path may be forwarded.
    webhook = WebhookTarget(8642, "/api/platforms/google_chat/events")

    def render_env(self, values: ChannelInputs) -> dict[str, str]:
        return {
            "GOOGLE_CHAT_SERVICE_ACCOUNT_JSON": values["serviceAccount"],
            # Hermes's Pub/Sub client would sign tokens with the decoy key itself, and never ask the token endpoint.
            "GOOGLE_CHAT_SUBSCRIPTION_NAME": "",
            "GOOGLE_CHAT_HTTP_EVENTS_URL": values["audience"],
            "GOOGLE_CHAT_HTTP_EVENTS_SERVICE_ACCOUNT_EMAIL": "chat@system.gserviceaccount.com",
            "HTTPLIB2_CA_CERTS": CA_BUNDLE,
            "API_SERVER_ENABLED": "true",
            "API_SERVER_HOST": "127.0.0.1",
            "API_SERVER_PORT": str(self.webhook.port),
            # The API server requires a key. The decoy holds a placeholder, which nobody outside can guess.
            "API_SERVER_KEY": hashlib.sha256(values["serviceAccount"].encode()).hexdigest(),
        }


MAPPING = GoogleChat()
