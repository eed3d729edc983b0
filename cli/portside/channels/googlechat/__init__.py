"""Google Chat, as an app with a service account and an HTTP endpoint."""

import time

from portside import channels
from portside.channels import replies
from portside.channels.base import ChannelAdapter, ChannelProblem, ChannelValues, Verification
from portside.errors import CredentialRejected, ProviderFailure, UsageError
from portside.net.client import Http
from portside.parsing import service_account
from portside.parsing.json_fields import get_int, get_match

_CONSOLE = "https://console.cloud.google.com/apis/api/chat.googleapis.com/hangouts-chat"
_NEW_KEY_REMEDY = "Make a new JSON key under the service account's Keys."
_BAD_KEY_ERRORS = ("invalid_grant", "invalid_client", "unauthorized_client", "disabled_client", "deleted_client")


class GoogleChat(ChannelAdapter):
    no_send_reason = "Only the agent learns which Google Chat space is yours, and an app cannot look that up by email."
    no_invite_reason = "Google Chat posts its messages to the agent, and only the agent checks that Google sent them."

    def describe_setup(self, sandbox_name: str) -> list[str]:
        return [
            f"Enable the Google Chat API and configure an app, not as a Workspace add-on: {_CONSOLE}",
            "Google posts messages to a public HTTPS address, so you also need a tunnel or a reverse proxy.",
        ]

    def verify(self, http: Http, values: ChannelValues) -> Verification:
        headers = {"Authorization": f"Bearer {_fetch_token(http, values['serviceAccount'])}"}
        account = service_account.get_email(values["serviceAccount"])
        reply = http.request("GET", "https://chat.googleapis.com/v1/spaces?pageSize=1", headers=headers)
        problems = []
        if reply.status in (403, 404) and get_int(reply.json(), "error", "code") == reply.status:
            fault = "has no Chat app configured" if reply.status == 404 else "may not use the Google Chat API"
            remedy = f"Enable the API in that project, and save the app's configuration: {_CONSOLE}"
            problems.append(ChannelProblem("channel.missing-scope", f"The project of {account} {fault}.", remedy))
        elif reply.status != 200 or not reply.is_json:
            raise reply.to_failure("Google Chat")
        if values["audience"].isdigit() != (values["audienceType"] == "project-number"):
            message = f"GOOGLECHAT_AUDIENCE is not of type {values['audienceType']}, so every message is refused."
            remedy = "Set GOOGLECHAT_AUDIENCE_TYPE to app-url for a URL, or to project-number for a number."
            problems.append(ChannelProblem("channel.wrong-audience", message, remedy))
        return Verification(account, account, tuple(problems))

    def list_next_steps(self, values: ChannelValues, verified: Verification | None) -> list[str]:
        public = values["audience"] if values["audience"].startswith("https:") else "the app's HTTP endpoint URL"
        unused = ["GOOGLE_CHAT_SUBSCRIPTION_NAME is not used: messages come by HTTP, and not by Pub/Sub."]
        return [
            *(unused if values["subscriptionName"] else []),
            f"Point {public} at http://127.0.0.1:{values['webhookPort']}/googlechat, with a tunnel or a reverse proxy.",
            "Portside cannot check that. Until it is done, the bot receives no messages.",
        ]


def _fetch_token(http: Http, key_file: str) -> str:
    """Request an access token in the same way as the proxy does."""
    (item,) = channels.get_manifest("googlechat").secrets
    try:
        signed = service_account.sign_assertion(key_file, item.token_url, item.slots[0]["scope"], time.time())
    except UsageError as refusal:
        raise CredentialRejected(refusal.summary, refusal.remedy, item.id, detail=refusal.detail) from None
    reply = http.request("POST", item.token_url, data={"grant_type": service_account.GRANT, "assertion": signed})
    answer = reply.json()
    if reply.status == 200 and (token := get_match(r"[!-~]{1,4096}", answer, "access_token")):
        return token
    replies.raise_if_outage(reply, "Google", reply.status in (400, 401, 403) and answer.get("error") in _BAD_KEY_ERRORS)
    description = str(answer.get("error_description")).lower()
    if "timeframe" in description:
        raise ProviderFailure("Google says that this computer's clock is wrong.", "Set the clock, then try again.")
    if "not found" in description:
        remedy = "Make a new account and key."
        raise CredentialRejected("Google does not know the key's service account.", remedy, item.id)
    raise CredentialRejected("Google rejected the key: it may have been deleted or disabled.", _NEW_KEY_REMEDY, item.id)


CHANNEL = GoogleChat()
