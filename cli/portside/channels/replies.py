"""The checks that the channels share for a provider's reply."""

from portside import channels
from portside.net.client import Reply
from portside.parsing.json_fields import get_match


def raise_if_outage(reply: Reply, service: str, has_error_code: bool, retry_after: object = None) -> None:
    """Raise for a rate limit, an outage or a foreign reply, so that the caller blames the token for none of them."""
    if reply.status == 429:
        raise reply.to_rate_limit(service, retry_after)
    if not (has_error_code and 400 <= reply.status < 500):
        raise reply.to_failure(service)


def require_match(reply: Reply, service: str, pattern: str, *path: str) -> str:
    """Return the field at `path`. A reply that lacks it is not from the provider's API."""
    if not (value := get_match(pattern, reply.json(), *path)):
        raise reply.to_failure(service)
    return value


def get_user_id(channel_id: str, document: object, *path: str) -> str:
    """Return the id at `path` if it is valid for the allowlist, where a comma or a `*` would admit others."""
    allowlist = channels.get_manifest(channel_id).allowlist
    return get_match(allowlist.pattern, document, *path) if allowlist else ""
