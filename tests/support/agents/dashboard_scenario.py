"""The web UI of a real agent that is running as `ada`, with Telegram."""

import json

from tests.support.harness.browser import UPGRADE, Browser, dashboard
from tests.support.harness.world import OWNER, STRANGER
from tests.support.standins.service import wait_for

GATEWAY = "document.querySelector('openclaw-app').runtime.context.gateway.snapshot"


def assert_strangers_are_refused(served, browser):
    for path, headers in (("/", {}), ("/favicon.ico", {}), ("/", UPGRADE)):
        assert served.request(path, **headers).status == 401
    browser.open(f"http://{served.host}/")
    browser.await_text("Open the link")


def assert_openclaw_web_ui_works(world, user):
    def ask(method, **params):
        return browser.evaluate(f"{GATEWAY}.client.request('{method}', {json.dumps(params)}).catch(e => e.message)")

    own_token = user.inside("ada", "echo $OPENCLAW_GATEWAY_TOKEN").strip()
    with dashboard(user) as served, Browser() as browser:
        assert own_token not in served.link
        assert_strangers_are_refused(served, browser)
        browser.open(served.link)
        wait_for(lambda: browser.evaluate(f"{GATEWAY}.phase") == "connected", 60, browser.text)
        browser.await_text("Automations")

        wider = json.dumps({"channels": {"telegram": {"allowFrom": [str(OWNER), str(STRANGER)]}}})
        assert "externally managed" in ask("config.patch", baseHash=ask("config.get")["hash"], raw=wider)
        approval = ask("channels.pairing.approve", channel="telegram", accountId="default", requestId="any")
        assert "does not use DM pairing" in approval


def assert_hermes_web_ui_works(world, user):
    approve = "fetch('/api/pairing/approve', {method: 'POST'}).then((reply) => reply.text())"
    with dashboard(user) as served, Browser() as browser:
        assert_strangers_are_refused(served, browser)
        browser.open(served.link)
        browser.await_text("CONNECTED PLATFORMS")
        assert "Portside keeps this setting" in browser.evaluate(approve)
    wait_for(lambda: "dashboard --no-open" not in user.inside("ada", "ps -eo args"), 20, "its server to end")
