from portside.agents.web_ui import WebUi

WEB_UI: WebUi | None = None
