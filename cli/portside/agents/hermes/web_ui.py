"""Describes `hermes dashboard`, a separate server beside the gateway. It signs in whoever loads its page."""

from portside.agents.web_ui import WebUi

_PORT = 9119

WEB_UI = WebUi(
    _PORT,
    command=("hermes", "dashboard", "--no-open", "--skip-build", "--host", "127.0.0.1", "--port", str(_PORT)),
    read_only=(
        "/api/config",
        "/api/env",
        "/api/gateway",
        "/api/hermes/update",
        "/api/messaging",
        "/api/model",
        "/api/ops/config-migrate",
        "/api/ops/import",
        "/api/ops/import-upload",
        "/api/pairing",
        "/api/profiles",
        "/api/webhooks",
    ),
)
