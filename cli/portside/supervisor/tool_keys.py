"""A sandbox's tool keys, as the agent and the proxy each need them. The owner of a key's rules is its variable."""

from collections.abc import Iterator

from portside import channels
from portside.egress.policy import Credential, Rule, Slot
from portside.plan.sandbox import Sandbox, ToolKey
from portside.plan.tool_keys import AUTHORIZATION, PRESETS, by_variable, places_of, reserved_for
from portside.plan.types import hash_of
from portside.spec import CA_BUNDLE
from portside.supervisor.site import Site
from portside.supervisor.wiring import Wiring


def placeholder(sandbox: Sandbox, variable: str) -> str:
    """It does not depend on the value, so a new value needs no restart."""
    return f"portside-{hash_of(f'{sandbox.id} tool key {variable}')[:32]}"


def rules(sandbox: Sandbox) -> list[Rule]:
    found = (Rule(key.variable, place.host, (place.port,)) for key in _usable(sandbox) for place in places_of(key))
    return list(dict.fromkeys(found))


def wire(site: Site, sandbox: Sandbox) -> tuple[dict[str, str], Wiring]:
    """The agent's variables, and the proxy's part. A key whose value is lost keeps its placeholder, unswapped."""
    implied: dict[str, str] = {}
    helpers: dict[str, str] = {}
    held, credentials = {}, []
    for variable, keys in by_variable(_usable(sandbox)).items():
        held[variable] = stand_in = placeholder(sandbox, variable)
        if secret := site.secret(sandbox, keys[0].hash):
            credentials.append(Credential(variable, stand_in, secret, tuple(_slots(keys))))
        for preset in (PRESETS[key.preset] for key in keys if key.preset in PRESETS):
            implied |= dict.fromkeys(preset.variables, stand_in)
            # Spelt out, since an agent may keep the key's variable from the commands that it runs.
            helpers |= {
                f"credential.https://{host}.helper": f"!f() {{ echo username={user}; echo password={stand_in}; }}; f"
                for host, user in preset.git.items()
            }
    if helpers:
        # OpenClaw keeps GIT_SSL_CAINFO from them too, and a host that takes a key is decrypted.
        helpers["http.sslCAInfo"] = CA_BUNDLE
    return implied | held | _git_settings(helpers), Wiring(tuple(rules(sandbox)), tuple(credentials))


def _usable(sandbox: Sandbox) -> list[ToolKey]:
    """A record may have come from an archive, or from before a channel took the name."""
    return [key for key in sandbox.record.tool_keys if not reserved_for(key.variable, channels.manifests())]


def _slots(keys: list[ToolKey]) -> Iterator[Slot]:
    for place in (place for key in keys for place in places_of(key) if place.header):
        yield Slot(place.host, "header", place.header, place.port)
        if place.header == AUTHORIZATION:
            yield Slot(place.host, "basic", place.header, place.port)


def _git_settings(settings: dict[str, str]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(settings))} if settings else {}
    for index, (name, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{index}": name, f"GIT_CONFIG_VALUE_{index}": value}
    return variables
