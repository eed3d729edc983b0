"""Renders config.yaml and .env: Portside's defaults, then the user's overrides, then what the plan decides."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from portside.agents import guidance
from portside.agents.base import deep_merge
from portside.agents.hermes import model
from portside.agents.hermes.channels import get_mappings
from portside.spec import HOME, AgentInputs

STATE_DIR = f"{HOME}/.hermes"
WORKSPACE = f"{STATE_DIR}/workspace"
# Hermes expands `${NAME}` in its config, and has no escape for it.
_DOLLAR = "PORTSIDE_DOLLAR"
# In a platform's block, at any depth, these admit senders or name another bot.
ACCESS_KEY = re.compile(
    r"(group_)?allow(ed)?_(from|admin_from|all_users|bots|users|roles|chats|channels|rooms)|(dm|group)_policy"
    r"|enabled|token|api_key|account_id|groups|guest_mode|unauthorized_dm_behavior"
)
# These serve other profiles, each with channels and allowlists of its own.
PROFILE_KEYS = ("multiplex_profiles", "profile_routes")
# What `_decided` sets, whichever the model.
_ENFORCED_KEYS = re.compile(
    rf"model\.(provider|default|base_url)|providers\.{model.CUSTOM}\.(base_url|api_key|api_mode)"
    r"|security\.allow_lazy_installs|unauthorized_dm_behavior"
)
# The services that read pages as well as search.
_EXTRACT_BACKENDS = ("tavily", "exa", "parallel", "firecrawl")


def list_owned_prefixes() -> tuple[str, ...]:
    """Of the variables that the plan alone may set."""
    return ("GATEWAY_", "HERMES_MANAGED", "HERMES_HOME", *(f"{each.key.upper()}_" for each in get_mappings().values()))


def render(setup: AgentInputs) -> dict[str, Any]:
    return deep_merge(
        deep_merge(_escape_variables(_render_defaults(setup)), _get_overrides(setup)),
        _escape_variables(_render_enforced(setup)),
    )


def render_managed(setup: AgentInputs) -> dict[str, Any]:
    """Return the part that wins over what Hermes saves: all but the defaults."""
    return deep_merge(_get_overrides(setup), _escape_variables(_render_enforced(setup)))


def build_locked_pattern(setup: AgentInputs) -> str:
    """Return a pattern for the dotted keys that Hermes cannot save: those of admission, channels and the model."""
    known = "|".join(each.key for each in get_mappings().values())
    variables = "|".join((*list_owned_prefixes(), *model.render_env(setup.model)))
    sections = (
        rf"(gateway\.)?((platforms\.)?({known})\.(.*\.)?({ACCESS_KEY.pattern})|platforms\.(?!({known})\.)[^.]*)",
        rf"(gateway\.)?({'|'.join(PROFILE_KEYS)}|unauthorized_dm_behavior)|security\.allow_lazy_installs",
        rf"({variables})[^.]*",
        r"model|provider|base_url|api_base|context_length|(custom_|fallback_)?providers|fallback_model",
        r"(delegation|auxiliary\..*|.*channel_overrides\..*)\.(provider|base_url)",
    )
    return rf"({'|'.join(sections)})(\..*)?"


def _get_overrides(setup: AgentInputs) -> dict[str, Any]:
    return _filter_overrides(setup.overrides, {get_mappings()[channel].key for channel in setup.channels})


def list_ignored(overrides: Mapping[str, Any]) -> list[str]:
    """A stopped channel's other settings are not among these, since they count again once it runs."""
    return list(_find_dropped(overrides, _filter_overrides(overrides, {each.key for each in get_mappings().values()})))


def _find_dropped(original: Mapping[str, Any], kept: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in original.items():
        path = f"{prefix}{key}"
        if key not in kept or _ENFORCED_KEYS.fullmatch(path):
            yield path
        elif isinstance(value, Mapping):
            yield from _find_dropped(value, kept[key], f"{path}.")
        elif path in ("model", "security"):
            yield path


def _filter_overrides(overrides: Mapping[str, Any], active: set[str]) -> dict[str, Any]:
    kept = _filter_section(overrides, active)
    if isinstance(kept.get("gateway"), Mapping):
        kept["gateway"] = _filter_section(kept["gateway"], active)
    return kept


def _filter_section(section: Mapping[str, Any], active: set[str]) -> dict[str, Any]:
    """Hermes reads a platform's block under `platforms` and beside it, and exports any other scalar as a variable."""
    known = {each.key for each in get_mappings().values()}
    kept = {
        key: _strip_access_keys(value) if key in known else value
        for key, value in section.items()
        if key not in (*(known - active), *PROFILE_KEYS, "platforms") and not str(key).startswith(list_owned_prefixes())
    }
    if isinstance(platforms := section.get("platforms"), Mapping):
        kept["platforms"] = {key: _strip_access_keys(block) for key, block in platforms.items() if key in active}
    return kept


def _strip_access_keys(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {key: _strip_access_keys(item) for key, item in value.items() if not ACCESS_KEY.fullmatch(str(key))}


def _render_defaults(setup: AgentInputs) -> dict[str, Any]:
    active = [get_mappings()[channel] for channel in setup.channels]
    web = setup.overrides.get("web")
    has_reader = isinstance(web, Mapping) and web.get("backend") in _EXTRACT_BACKENDS
    return {
        **model.render_defaults(setup.model),
        "agent": {"environment_hint": _describe_sandbox(setup.name)},
        "model_catalog": {"enabled": False},
        "platforms": {each.key: {"gateway_restart_notification": False, **each.render_defaults()} for each in active},
        # The scanner is a download from GitHub at each first boot.
        "security": {"tirith_enabled": False},
        "terminal": {"backend": "local", "cwd": WORKSPACE},
        "timezone": setup.timezone,
        # guest/fetch.py, which keeps to the sandbox's network mode as a service would not.
        **({} if has_reader else {"web": {"extract_backend": "portside"}}),
    }


def _describe_sandbox(name: str) -> str:
    replacements = {
        "`/update` or `hermes update`": f"`portside rebuild {name}`",
        "`hermes doctor --fix`": f"`portside doctor {name} --fix`",
        "`hermes gateway restart`, `start`, `stop` or `install`": f"`portside restart {name}`",
        "`hermes setup`, or a `hermes config set` that is refused": f"`portside config edit {name}`",
    }
    return guidance.describe_sandbox("Hermes", name, replacements)


def _render_enforced(setup: AgentInputs) -> dict[str, Any]:
    platforms: dict[str, Any] = {each.key: {"enabled": False} for each in get_mappings().values()}
    for channel, values in setup.channels.items():
        platforms[get_mappings()[channel].key] = {"enabled": True, **get_mappings()[channel].render(values)}
    return {
        **model.render_enforced(setup.model),
        "platforms": platforms,
        "security": {"allow_lazy_installs": False},
        # Otherwise a stranger is handed a pairing code.
        "unauthorized_dm_behavior": "ignore",
    }


def render_env(setup: AgentInputs) -> dict[str, str]:
    decided = {_DOLLAR: "$", "GATEWAY_ALLOWED_USERS": "", "GATEWAY_ALLOW_ALL_USERS": "false"}
    decided |= model.render_env(setup.model)
    for channel, values in setup.channels.items():
        decided |= get_mappings()[channel].render_access_env(values) | get_mappings()[channel].render_env(values)
    return decided


def format_dotenv(values: Mapping[str, str]) -> str:
    """Pins all but the home channels, which /sethome may move."""

    def quoted(value: str) -> str:
        """`${:-x}` gives x. A bare `${` would be expanded, and Hermes splits a line at a second `NAME=`."""
        escaped = re.sub(r'[\\"]', r"\\\g<0>", value).replace("\n", r"\n").replace("\r", r"\r")
        return re.sub(r"\$(?=\{)|=", r"${:-\g<0>}", escaped)

    return "".join(f'{name}="{quoted(value)}"\n' for name, value in values.items() if "_HOME_" not in name)


def _escape_variables(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escape_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_variables(item) for item in value]
    return value.replace("${", f"${{{_DOLLAR}}}{{") if isinstance(value, str) else value
