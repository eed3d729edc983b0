"""Joins the layers of Hermes's settings into one config.yaml and one .env, which need no patch and no proxy."""

import copy
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from portside.agents.hermes import config, model
from portside.agents.hermes.channels import get_mappings
from portside.agents.migration import nest
from portside.agents.nested import deep_merge, map_strings
from portside.legacy.exporters.base import BareConfig, ExportSource
from portside.legacy.exporters.hermes import groups
from portside.parsing.documents import parse_yaml
from portside.parsing.json_fields import get_dict, get_list, get_value
from portside.spec import AgentInputs

Keys = tuple[Any, ...]

# Portside's defaults that only a sandbox needs.
_SANDBOX_DEFAULTS: tuple[Keys, ...] = (
    ("agent", "environment_hint"),
    ("model_catalog", "enabled"),
    ("security", "allow_lazy_installs"),
    ("security", "tirith_enabled"),
    ("web", "extract_backend"),
)
_SANDBOX_VARIABLES = (
    "DISCORD_SERVER_IDS",
    "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS",
    "HTTPLIB2_CA_CERTS",
    "TELEGRAM_FALLBACK_IPS",
    "WSS_PROXY",
)
_DOLLAR, _BARE_DOLLAR = "PORTSIDE_DOLLAR", "DOLLAR_SIGN"
# A config with no note of Portside's is from an import, where only these sections are Hermes's own.
_IMPORTED_SECTIONS = ("onboarding", "command_allowlist", "mcp_servers", "plugins", "skills")
# In a sandbox, a patch ignores the variables that would admit somebody or start one of Hermes's other platforms.
_ADMITTING_VARIABLE = re.compile(
    r"\w+_ALLOW(ED_(USERS|ROLES)|_ALL_USERS|_BOTS|_FROM)"
    r"|(BLUEBUBBLES|DINGTALK|EMAIL|FEISHU|IRC|LINE|MATTERMOST|MSGRAPH_WEBHOOK|NTFY|PHOTON|QQ|RAFT|SIGNAL|SIMPLEX|SMS"
    r"|TWILIO|WEBHOOK|WECOM|WHATSAPP|YUANBAO)_\w+"
)


def render(source: ExportSource) -> BareConfig:
    inputs = replace(source.inputs, browser=False)
    bare = BareConfig({}, config.render_env(inputs))
    bare.document = copy.deepcopy(deep_merge(_render_defaults(bare, inputs), _read_saved(source)))
    managed = config.render_managed(inputs)
    # Without this, the bare Hermes would lack the libraries of its channels.
    del managed["security"]["allow_lazy_installs"]
    bare.document = copy.deepcopy(deep_merge(bare.document, {key: each for key, each in managed.items() if each != {}}))
    if source.older_settings:
        remedy = f"To have them converted, run `portside start {inputs.name}` first."
        bare.notes.append(f"The imported settings that are in an older form are left out. {remedy}")
    _pass_tool_keys(bare, source)
    _split_own_variables(bare, source)
    for channel_id, values in inputs.channels.items():
        groups.translate(bare, get_mappings()[channel_id], values)
        bare.note_webhook(channel_id, get_mappings()[channel_id].webhook)
    if "googlechat" in inputs.channels:
        bare.notes.append("On Google Chat, Hermes takes only email addresses for people, and only a URL for audience.")
    if "dingtalk" in inputs.channels:
        bare.notes.append("On DingTalk, Hermes admits only sender ids ($:LWCP_v1:...), and no UserIDs.")
    if bare.variables.pop("API_SERVER_KEY", None):
        bare.generated["API_SERVER_KEY"] = "a password of your choice, of 16 characters or more, for the API server"
    for name in (*_SANDBOX_VARIABLES, _DOLLAR):
        bare.variables.pop(name, None)
    if _DOLLAR in json.dumps(bare.document, default=str):
        bare.document = map_strings(bare.document, lambda text: text.replace(_DOLLAR, _BARE_DOLLAR))
        bare.variables[_BARE_DOLLAR] = "$"
    return bare


def _iter_leaves(document: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(document, dict):
        for key, value in document.items():
            yield from _iter_leaves(value, (*keys, key))
    else:
        yield keys, document


def _render_defaults(bare: BareConfig, inputs: AgentInputs) -> dict[str, Any]:
    document, dropped = config.render(inputs), list(_SANDBOX_DEFAULTS)
    for section, service in (("stt", "Voice notes"), ("tts", "Spoken replies")):
        if get_value(document, section, "providers", model.CUSTOM):
            dropped += [(section, "provider"), (section, "providers", model.CUSTOM)]
            bare.notes.append(f"{service} now use Hermes's default service. `{section}.provider` chooses another.")
    leaves = _iter_leaves(document)
    return nest({keys: value for keys, value in leaves if not any(keys[: len(each)] == each for each in dropped)})


def _read_saved(source: ExportSource) -> dict[str, Any]:
    """Return the settings that Hermes saved itself, as guest/config_layers.py finds them at each start."""
    try:
        document = get_dict(parse_yaml(source.own_config))
    except ValueError:
        return {}
    if not (note := get_dict(document, "_portside")):
        document = {key: document[key] for key in _IMPORTED_SECTIONS if key in document}
    managed = [("_portside",), *(tuple(keys) for keys in get_list(note, "managed") if isinstance(keys, list))]
    defaults, locked = dict(_iter_leaves(note.get("defaults"))), config.build_locked_pattern(source.inputs)
    return nest(
        {
            keys: value
            for keys, value in _iter_leaves(document)
            if value not in (None, defaults.get(keys))
            if not any(keys[: len(other)] == other[: len(keys)] for other in managed)
            if not re.fullmatch(locked, ".".join(map(str, keys)), re.DOTALL)
        }
    )


def _pass_tool_keys(bare: BareConfig, source: ExportSource) -> None:
    """Hand the keys to commands and to their own MCP servers. Hermes withholds them unless it is told otherwise."""
    inputs, document = source.inputs, bare.document
    for name, variables in source.server_keys.items():
        server = document["mcp_servers"][name]
        server["env"] = {variable: inputs.tool_keys[variable] for variable in variables} | get_dict(server, "env")
    if inputs.tool_keys:
        passed = [*map(str, get_list(document, "terminal", "env_passthrough")), *inputs.tool_keys]
        document["terminal"] = get_dict(document, "terminal") | {"env_passthrough": list(dict.fromkeys(passed))}
    if (origin := inputs.key_origins.get("HASS_TOKEN")) and "HASS_URL" not in inputs.overrides:
        bare.variables["HASS_URL"] = origin


def _split_own_variables(bare: BareConfig, source: ExportSource) -> None:
    owned = (*config.list_owned_prefixes(), "API_SERVER_")
    for name, value in source.own_variables.items():
        if "_HOME_CHANNEL" in name or "_HOME_ROOM" in name:
            # /sethome saved it.
            bare.variables[name] = value
        elif _ADMITTING_VARIABLE.fullmatch(name):
            bare.notes.append(f"{name} in the agent's own .env is left out, since it could admit more people.")
        elif not name.startswith(owned):
            bare.own_variables[name] = value
