"""Compiles the tool keys into the agent's variables and the proxy's rules. A key's variable is its rules' owner."""

from collections.abc import Iterator

from portside import channels
from portside.domain.credentials import Owner
from portside.domain.sandbox import Sandbox, ToolKey
from portside.domain.tool_keys import AUTHORIZATION, PRESETS, find_reserved_use, group_by_variable, list_destinations
from portside.egress.policy import HostRule, ProxyCredential, Slot
from portside.launch.placeholders import make_placeholder
from portside.launch.policy_part import PolicyPart
from portside.services import Services
from portside.spec import CA_BUNDLE


def build_rules(sandbox: Sandbox) -> list[HostRule]:
    places = ((key.variable, place) for key in _list_usable(sandbox) for place in list_destinations(key))
    return list(dict.fromkeys(HostRule(owner, place.host, (place.port,)) for owner, place in places))


def compile_keys(services: Services, sandbox: Sandbox) -> tuple[dict[str, str], PolicyPart]:
    """Return the agent's variables and the proxy's rules. A lost key keeps its placeholder, which is not swapped."""
    implied: dict[str, str] = {}
    helpers: dict[str, str] = {}
    own, credentials = {}, []
    for variable, keys in group_by_variable(_list_usable(sandbox)).items():
        own[variable] = placeholder = make_placeholder(sandbox, Owner("tool", variable))
        if secret := services.get_credential(sandbox, keys[0].hash):
            credentials.append(ProxyCredential(variable, placeholder, secret.reveal(), tuple(_build_slots(keys))))
        for preset in (PRESETS[key.preset] for key in keys if key.preset in PRESETS):
            implied |= dict.fromkeys(preset.variables, placeholder)
            # The helper holds the placeholder itself, since an agent may hide the variable from its commands.
            for host, user in preset.git_users.items():
                helper = f"!f() {{ echo username={user}; echo password={placeholder}; }}; f"
                helpers[f"credential.https://{host}.helper"] = helper
    if helpers:
        # OpenClaw hides GIT_SSL_CAINFO too, and git needs the CA for a host whose traffic is decrypted.
        helpers["http.sslCAInfo"] = CA_BUNDLE
    return implied | own | _build_git_env(helpers), PolicyPart(tuple(build_rules(sandbox)), tuple(credentials))


def _list_usable(sandbox: Sandbox) -> list[ToolKey]:
    """Leave out keys with reserved names. A record may come from a backup, or predate a channel with that name."""
    return [key for key in sandbox.record.tool_keys if not find_reserved_use(key.variable, channels.load_manifests())]


def _build_slots(keys: list[ToolKey]) -> Iterator[Slot]:
    for place in (place for key in keys for place in list_destinations(key) if place.header):
        yield Slot(place.host, "header", place.header, place.port)
        if place.header == AUTHORIZATION:
            yield Slot(place.host, "basic", place.header, place.port)


def _build_git_env(settings: dict[str, str]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(settings))} if settings else {}
    for index, (name, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{index}": name, f"GIT_CONFIG_VALUE_{index}": value}
    return variables
