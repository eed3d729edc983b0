"""Compiles a channel into the agent's inputs and the proxy's rules."""

from collections.abc import Iterator, Mapping

from portside import channels, codec
from portside.domain.credentials import Owner
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Values, get_secrets, get_settings
from portside.egress.policy import HostRule, ProxyCredential, Slot, UpdateFeed
from portside.launch import guards, model_setup
from portside.launch.placeholders import format_for_agent, make_placeholder, make_version
from portside.launch.policy_part import PolicyPart, build_alias, parse_server
from portside.plan.manifest import ChannelInput, ChannelManifest
from portside.spec import ChannelInputs


def compile_channel(sandbox: Sandbox, manifest: ChannelManifest, values: Values) -> tuple[ChannelInputs, PolicyPart]:
    owner, secrets = Owner("channel", manifest.id), get_secrets(values)
    settings = {item.id: get_settings(values).get(item.id) or item.default for item in manifest.settings}
    placeholders, credentials = {}, {}
    for item in manifest.secrets:
        placeholder, slots = make_placeholder(sandbox, owner, item), tuple(_build_slots(item, settings))
        placeholders[item.id] = format_for_agent(placeholder, item)
        secret = secrets[item.id].reveal()
        credentials[item.id] = ProxyCredential(owner.id, placeholder, secret, slots, item.refusals, item.refusal_key)
    public = settings | {key: credential.placeholder for key, credential in credentials.items()}
    servers = {item.id: parse_server(settings[item.id])[:2] for item in manifest.settings if item.server}
    aliases = {}
    for item in manifest.settings:
        if item.server == "own":
            settings[item.id], aliases[owner.id] = build_alias(owner.id, settings[item.id])
    bot, groups = sandbox.record.bots.get(owner.id), manifest.inbox_groups
    account = bot.identity if bot and manifest.pairs_in_sandbox else ""
    version = make_version(sandbox, *(credential.secret for credential in credentials.values()))
    planned = sandbox.plan.channel(owner.id)
    rules = planned.groups if planned else ()
    return ChannelInputs(settings, placeholders, account, version, rules), PolicyPart(
        _build_host_rules(manifest, public),
        tuple(credentials.values()),
        aliases,
        guards=tuple(guards.build_for_channel(manifest, public, credentials.values(), servers)),
        chat_access=tuple(guards.build_chat_access(manifest, public, rules, inherited=not sandbox.record.began_empty)),
        update_feeds=(UpdateFeed(owner.id, manifest.inbox_path, groups),) if groups else (),
    )


def list_required_rules(sandbox: Sandbox) -> list[HostRule]:
    """Return the rules for the hosts of the active channels, after those of the models."""
    rules = model_setup.list_host_rules(sandbox)
    for channel in sandbox.plan.active:
        if manifest := channels.load_manifests().get(channel.id):
            rules += _build_host_rules(manifest, manifest.with_defaults(channel.values))
    return rules


def _build_host_rules(manifest: ChannelManifest, settings: Mapping[str, str]) -> tuple[HostRule, ...]:
    rules = [HostRule(manifest.id, host) for host in manifest.hosts]
    for item in manifest.settings:
        if item.server and settings[item.id]:
            host, port, _ = parse_server(settings[item.id])
            rules.append(HostRule(manifest.id, host, (port,), private=item.server == "own"))
    return tuple(dict.fromkeys(rules))


def _build_slots(item: ChannelInput, settings: Mapping[str, str]) -> Iterator[Slot]:
    for slot in item.slots:
        if "server" in slot:
            host, port, tls = parse_server(settings[slot["server"]])
            yield Slot(host, slot["kind"], slot["name"], port, tls)
        else:
            yield codec.decode(Slot, slot)
