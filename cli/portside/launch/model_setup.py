"""Compiles the stored model into the agent's inputs and the proxy's rules."""

from portside import models
from portside.domain.credentials import MODEL
from portside.domain.model import ModelChoice
from portside.domain.sandbox import Sandbox
from portside.egress.policy import HostRule, ModelServer, ProxyCredential, Slot
from portside.errors import Failure
from portside.launch import guards
from portside.launch.placeholders import make_placeholder, make_version
from portside.launch.policy_part import PolicyPart, build_alias, parse_server
from portside.models.address import is_azure
from portside.net.proxy_settings import is_loopback
from portside.services import Services
from portside.spec import ModelInputs


def build_host_rule(choice: ModelChoice) -> HostRule:
    host, port, _ = parse_server(models.get_url(choice))
    return HostRule(MODEL.id, host, (port,), private=bool(choice.url) or is_loopback(host))


def compile_model(services: Services, sandbox: Sandbox) -> tuple[ModelInputs, PolicyPart]:
    choice = sandbox.record.model
    if choice is None or not choice.model:
        raise Failure(f"{sandbox.name} has no model.", f"Choose one with `portside model set {sandbox.name}`.")
    provider = models.get_provider(choice.provider)
    url = upstream = models.get_url(choice)
    host, port, tls = parse_server(url)
    placeholder, key = make_placeholder(sandbox, MODEL), services.get_credential(sandbox, choice.key_hash)
    azure = provider.api.startswith("openai") and is_azure(url)
    sent_as = models.AZURE_HEADER if azure else ""
    slot = Slot(host, "header", models.APIS[provider.api].header, port, tls, sent_as=sent_as)
    # The sandbox has its own loopback, and clients differ on proxying plain HTTP. An alias solves both.
    # It also adds Azure's query, and shows the proxy the calls to a server that has no key to swap.
    aliases = {}
    if is_loopback(host) or not tls or provider.api == "ollama" or azure or (choice.url and not choice.key_hash):
        url, aliases[MODEL.id] = build_alias(MODEL.id, url)
    credentials = (ProxyCredential(MODEL.id, placeholder, key.reveal(), (slot,)),) if key else ()
    server = ModelServer(MODEL.id, host, port, truncates_prompts=choice.facts.server == "ollama", model=choice.model)
    guard = guards.build_for_model(MODEL.id, host, port, choice.model, placeholder, keyless=not key)
    window = choice.context_window and (choice.effective_window or 0)
    hosted, version = models.is_hosted(choice), make_version(sandbox, choice.key_hash)
    inputs = ModelInputs(
        provider.id, provider.api, url, choice.model, placeholder, hosted, window, choice.facts, upstream, version
    )
    return inputs, PolicyPart((build_host_rule(choice),), credentials, aliases, (server,), (guard,))
