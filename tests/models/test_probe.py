import pytest
from aiohttp import web

from portside import models
from portside.errors import BadInput, Rejected, TlsFailure, Unreachable
from portside.models.probe import Probe
from portside.net import Http, Uplink
from tests.standins.model import MODELS, Model, new_key
from tests.standins.service import Page

HOSTED = [provider.id for provider in models.PROVIDERS.values() if provider.needs_key]


def prove(world, provider_id, key, url="", model=MODELS[0]):
    http = Http(Uplink(world.internet.proxy_url, ca_pem=world.internet.ca_file.read_text()))
    provider = models.provider(provider_id)
    probe = Probe(http, provider, url or provider.url, key)
    listed = probe.models()
    probe.prove_key(model, listed)
    return listed


@pytest.mark.parametrize("provider", HOSTED)
def test_the_right_key_gets_every_page_of_chat_models(world, provider):
    world.model.models = (*MODELS, "text-embedding-3-small")
    assert prove(world, provider, world.model.key) == list(MODELS)
    assert not any(world.model.key in request.path for request in world.model.requests)
    # Only there does nothing but a chat prove the key.
    assert world.model.calls == (provider == "nvidia")


@pytest.mark.parametrize("provider", HOSTED)
def test_a_wrong_key_is_rejected_even_where_the_list_is_public(world, provider):
    with pytest.raises(Rejected, match="rejected the model key") as refusal:
        prove(world, provider, new_key())
    assert models.provider(provider).key_page in refusal.value.remedy


@pytest.mark.parametrize("provider", ["openai", "anthropic", "openrouter", "gemini"])
def test_no_key_is_told_from_a_wrong_one(world, provider):
    with pytest.raises(Rejected, match="wants a key"):
        prove(world, provider, "")


@pytest.mark.parametrize(("provider", "path"), [("ollama", ""), ("compatible", "/v1")])
def test_a_local_server_needs_no_key_tls_or_proxy(world, provider, path):
    server = Model(key=None, hosts=())
    assert prove(world, provider, "", world.internet.serve_plain(server) + path) == list(MODELS)
    assert server.keys_seen == world.internet.asked == []


def test_an_address_that_lacks_its_v1_is_named(world):
    with pytest.raises(BadInput, match="no OpenAI-compatible API"):
        prove(world, "compatible", "", world.internet.serve_plain(Model(key=None, hosts=())))


@pytest.mark.parametrize("fault", ["blocked", "html", "503", "untrusted"])
def test_a_network_fault_is_never_called_a_bad_key(world, fault):
    world.internet.fault("api.openai.com", fault)
    with pytest.raises(TlsFailure if fault == "untrusted" else Unreachable):
        prove(world, "openai", world.model.key)


@pytest.mark.parametrize("body", ['{"data": 7}', '{"data": null}', '{"data": [7, {}, {"id": "a\\u001b"}]}'])
def test_a_malformed_list_is_an_empty_one(world, body):
    world.internet.mount(Page("api.openai.com", body))
    assert prove(world, "openai", world.model.key) == []


def test_a_key_does_not_follow_a_redirect(world):
    class Moved(Page):
        async def handle(self, request):
            return web.Response(status=307, headers={"Location": self.text})

    elsewhere = world.internet.mount(Page("elsewhere.example", "{}"))
    world.internet.mount(Moved("api.anthropic.com", "https://elsewhere.example/v1/models"))
    with pytest.raises(Unreachable):
        prove(world, "anthropic", world.model.key)
    assert not elsewhere.requests


def test_a_saved_key_does_not_follow_the_model_to_another_host(world, user):
    world.save_only()
    server = world.internet.mount(Model(key=None, hosts=("gateway.example",)))
    for flags in (["--provider", "openai"], []):
        user.run("model", "set", "ada", *flags, "--model-url", "https://gateway.example/v1", "--model", MODELS[1])
    assert server.requests
    assert server.keys_seen == []
