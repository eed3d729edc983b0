from typing import Any

from portside.agents.web_ui import WebUi

WEB_UI = WebUi(18789)
GATEWAY_SETTINGS: dict[str, Any] = {}
