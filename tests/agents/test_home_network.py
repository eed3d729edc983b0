"""The real agents' own tools reach a service on a private address of the test's namespace, and not its neighbour."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from aiohttp import web

from portside.agents.hermes import launch as hermes_launch
from portside.agents.openclaw import config as openclaw_config
from tests.support.agents import openclaw_extensions
from tests.support.agents.hermes_inputs import make_inputs
from tests.support.harness.namespaces import run_apart
from tests.support.harness.networks import add_addresses, use_names
from tests.support.harness.world import OWNER, World
from tests.support.standins.service import Page, Service, bearer

HUB, NEIGHBOUR, IPV6 = "192.168.1.20", "192.168.1.21", "fd00::20"
TOKEN = "a-long-lived-access-token-0123456789"


class HomeAssistant(Service):
    """The list of states, from Home Assistant's REST API."""

    async def handle(self, request):
        if bearer(request) != TOKEN:
            return web.Response(status=401, text="401: Unauthorized")
        if request.path != "/api/states":
            return web.Response(status=404, text="404: Not Found")
        return web.json_response(
            [{"entity_id": "light.porch", "state": "on", "attributes": {"friendly_name": "Porch"}}]
        )


def use_hermes_tool(bot, tool, **arguments):
    return bot.ask(OWNER, f"tool: {tool} {json.dumps(arguments)}", expect="tool said", timeout=60)


FETCH = {
    "openclaw": lambda bot, url: openclaw_extensions.use_tool(bot, "web_fetch", url=url),
    "hermes": lambda bot, url: use_hermes_tool(bot, "web_extract", urls=[url]),
}


def test_the_agents_settings_follow_the_services_and_keep_the_users_own():
    inputs = replace(make_inputs(), private_hosts=(HUB,), key_origins={"HASS_TOKEN": f"http://{HUB}:8123"})
    guard = {"tools": {"web": {"fetch": {"ssrfPolicy": {"allowedHostnames": ["wiki.corp"]}}}}}
    fetch = openclaw_config.render(replace(inputs, channels={}, overrides=guard))["tools"]["web"]["fetch"]
    assert fetch == {"useTrustedEnvProxy": True, "ssrfPolicy": {"allowedHostnames": ["wiki.corp", HUB]}}
    assert hermes_launch.render(inputs, {}).environment["HASS_URL"] == f"http://{HUB}:8123"
    assert "HASS_URL" not in hermes_launch.render(replace(inputs, overrides={"HASS_URL": "http://a"}), {}).environment


@pytest.mark.agent
@pytest.mark.long_only
@pytest.mark.parametrize("agent", FETCH)
def test_its_own_tools_reach_the_opened_service_alone(tmp_path, agent):
    run_apart(reach_services, tmp_path, agent)


def reach_services(folder, agent):
    add_addresses(HUB, NEIGHBOUR, IPV6)
    use_names(folder, {"hub.local": [HUB]})
    with World(Path(folder)) as world:
        user, bot, fetch, closed = world.user, world.bot, FETCH[agent], Page("", "Nobody may read this.")
        for address in (HUB, IPV6, "127.0.0.1"):
            world.internet.serve_plain(Page("", "The porch light is on."), 5000, address)
        for address, port in ((NEIGHBOUR, 5000), (HUB, 5001)):
            world.internet.serve_plain(closed, port, address)
        world.internet.serve_plain(HomeAssistant(), 8123, HUB)
        world.canaries.append(TOKEN)
        world.save_only(agent=agent)
        key = ("HASS_TOKEN", "--host", f"http://{HUB}:8123", "--header", "Authorization", "--private")
        user.run("secrets", "add", "ada", *key, HASS_TOKEN=TOKEN)
        user.run("start", "ada", **world.internet.environment)

        # httpx, which Hermes uses, sends a proxy an IPv6 address without its brackets.
        hosts = (HUB, "hub.local", "host.portside.internal", *[f"[{IPV6}]"] * (agent != "hermes"))
        services = [f"{host}:5000" for host in hosts]
        user.run("network", "allow", "ada", *services, "--private")
        said = {service: fetch(bot, f"http://{service}/") for service in services}
        assert all("The porch light is on." in text for text in said.values()), said
        assert "403" in fetch(bot, f"http://{HUB}:5001/")
        assert "private" in fetch(bot, f"http://{NEIGHBOUR}:5000/")
        assert not closed.requests
        if agent == "hermes":
            assert "light.porch" in use_hermes_tool(bot, "ha_list_entities")
        else:
            command = f'curl -sS -H "Authorization: Bearer $HASS_TOKEN" http://{HUB}:8123/api/states'
            assert "light.porch" in bot.ask(OWNER, f"run: {command}", expect="ran:")
