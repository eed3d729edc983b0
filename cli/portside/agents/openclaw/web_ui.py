"""The Control UI, which the gateway serves. Its config is read-only, and an allowlist ignores approved pairings."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from portside.agents.openclaw import runtime
from portside.agents.web_ui import WebUi, WebUiDisabled
from portside.parsing.json_fields import get_value

# Without this path, OpenClaw copies the UI's pages into each home.
GATEWAY_DEFAULTS: dict[str, Any] = {"controlUi": {"root": f"{runtime.CORE}/dist/control-ui"}}
# A browser arrives as a new device on the loopback. With the token, it must not also wait for an approval.
GATEWAY_SETTINGS: dict[str, Any] = {"nodes": {"pairing": {"autoApproveLocal": True}}}


def _build_login_path(overrides: Mapping[str, Any], local_token: str) -> str:
    if get_value(overrides, "gateway", "controlUi", "enabled") is False:
        raise WebUiDisabled("gateway.controlUi.enabled")
    base = quote(str(get_value(overrides, "gateway", "controlUi", "basePath") or "").strip().strip("/"))
    return f"/{base}{base and '/'}#token={local_token}"


WEB_UI = WebUi(18789, _build_login_path)
