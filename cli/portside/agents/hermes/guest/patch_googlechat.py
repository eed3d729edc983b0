"""Makes Google Chat accept a sender's id as well as an address, and a project number as well as a URL for audience."""

from dataclasses import replace
from importlib import import_module
from typing import Any

CHAT_ACCOUNT = "chat@system.gserviceaccount.com"

id_token: Any = import_module("google.oauth2.id_token")
authorization: Any = import_module("gateway.authz_mixin").GatewayAuthorizationMixin
verify_for_url, admits_address = id_token.verify_oauth2_token, authorization._is_user_authorized


def verify_audience(token: str, request: Any, audience: str | None = None, *args: Any, **kwargs: Any) -> Any:
    if not (audience and audience.isdigit()):
        return verify_for_url(token, request, audience, *args, **kwargs)
    certificates = f"https://www.googleapis.com/service_accounts/v1/metadata/x509/{CHAT_ACCOUNT}"
    claims = id_token.verify_token(token, request, audience, certificates)
    # Hermes goes on to check that this email is Google Chat's.
    return {**claims, "email": claims.get("iss")}


def is_authorized(gateway: Any, source: Any, *args: Any, **kwargs: Any) -> bool:
    identities = [source]
    if getattr(source.platform, "value", "") == "google_chat" and source.user_id_alt:
        identities.append(replace(source, user_id=source.user_id_alt))
    return any(admits_address(gateway, identity, *args, **kwargs) for identity in identities)


id_token.verify_oauth2_token, authorization._is_user_authorized = verify_audience, is_authorized
