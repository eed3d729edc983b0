"""Microsoft Teams, through an Azure Bot and its Entra app."""

from urllib.parse import quote

from portside.channels import replies
from portside.channels.base import ChannelAdapter, ChannelValues, Verification
from portside.errors import CredentialRejected, ProviderFailure
from portside.net.client import Http
from portside.parsing.json_fields import get_list, get_str

_COPY_ID_REMEDY = "Copy it again from the app's Overview, under App registrations at https://entra.microsoft.com."
_SECRET_REMEDY = "Make a new one under the app's Certificates & secrets, and copy its Value."
_NO_TENANT = ("Microsoft knows no tenant with that tenant id.", _COPY_ID_REMEDY, "tenantId")
# By Entra's AADSTS number. Entra's own messages are not shown, since they quote what was sent.
_REFUSALS = {
    90002: _NO_TENANT,
    900021: _NO_TENANT,
    900023: _NO_TENANT,
    700016: ("That tenant has no app with that app id.", f"{_COPY_ID_REMEDY} Check the tenant id there too.", "appId"),
    7000112: ("The app with that app id is disabled.", "Enable it under Enterprise applications.", "appId"),
    7000215: ("Microsoft rejected the client secret.", _SECRET_REMEDY, "clientSecret"),
    7000222: ("The client secret has expired.", _SECRET_REMEDY, "clientSecret"),
}
_NO_SERVICE_PRINCIPAL = 7000229


class Teams(ChannelAdapter):
    no_send_reason = "A Teams bot needs a conversation's address to write to it, and only the agent is given that."
    no_invite_reason = "Teams posts its messages to the agent, and only the agent checks that they are from Microsoft."

    def describe_setup(self, sandbox_name: str) -> list[str]:
        return [
            "Create a single-tenant Azure Bot at https://portal.azure.com, and add Microsoft Teams under its Channels.",
            "Teams posts messages to a public HTTPS address, so you also need a tunnel or a reverse proxy.",
        ]

    def verify(self, http: Http, values: ChannelValues) -> Verification:
        form = {
            "grant_type": "client_credentials",
            "client_id": values["appId"],
            "client_secret": values["clientSecret"],
            "scope": "https://api.botframework.com/.default",
        }
        tenant = quote(values["tenantId"], safe="")
        reply = http.request("POST", f"https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token", data=form)
        answer = reply.json()
        if reply.status == 200 and get_str(answer, "access_token"):
            return Verification(values["appId"].lower(), f"app {values['appId'].lower()}")
        code = next(iter(get_list(answer, "error_codes")), None)
        replies.raise_if_outage(reply, "Microsoft", reply.status in (400, 401, 403) and isinstance(code, int))
        if code in _REFUSALS:
            raise CredentialRejected(*_REFUSALS[code])
        if code == _NO_SERVICE_PRINCIPAL:
            remedy = f"Make one with `az ad sp create --id {values['appId']}`, or from the app's Overview in Entra."
            raise ProviderFailure("The app has no service principal in that tenant.", remedy)
        remedy = f"https://login.microsoftonline.com/error?code={code} says why."
        raise ProviderFailure(f"Microsoft gave the app no token (AADSTS{code}).", remedy)

    def list_next_steps(self, values: ChannelValues, verified: Verification | None) -> list[str]:
        return [
            f"Point a public HTTPS address at http://127.0.0.1:{values['webhookPort']}, with a tunnel or a reverse "
            "proxy. Then set the Azure Bot's messaging endpoint to https://THAT-ADDRESS/api/messages.",
            "Portside cannot check that. Until it is done, the bot receives no messages.",
        ]


CHANNEL = Teams()
