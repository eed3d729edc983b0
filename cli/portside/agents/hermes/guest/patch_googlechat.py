"""Hermes's Google Chat knows senders by address alone, and one of the two kinds of audience. This adds the others."""

from dataclasses import replace
from importlib import import_module
from typing import Any

CHAT = "chat@system.gserviceaccount.com"

id_token: Any = import_module("google.oauth2.id_token")
authorization: Any = import_module("gateway.authz_mixin").GatewayAuthorizationMixin
verify_for_url, admits_address = id_token.verify_oauth2_token, authorization._is_user_authorized


def verify(token: str, request: Any, audience: str | None = None, *more: Any, **named: Any) -> Any:
    if not (audience and audience.isdigit()):
        return verify_for_url(token, request, audience, *more, **named)
    certificates = f"https://www.googleapis.com/service_accounts/v1/metadata/x509/{CHAT}"
    claims = id_token.verify_token(token, request, audience, certificates)
    # Hermes goes on to check that this is Chat's.
    return {**claims, "email": claims.get("iss")}


def admits(gateway: Any, source: Any, *more: Any, **named: Any) -> bool:
    known_as = [source]
    if getattr(source.platform, "value", "") == "google_chat" and source.user_id_alt:
        known_as.append(replace(source, user_id=source.user_id_alt))
    return any(admits_address(gateway, each, *more, **named) for each in known_as)


id_token.verify_oauth2_token, authorization._is_user_authorized = verify, admits
