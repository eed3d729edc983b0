"""Turns a spec's overrides into the agent's own file."""

import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

from portside import agents
from portside.domain.sandbox import Sandbox
from portside.errors import UsageError
from portside.files import read_text, write_private
from portside.flows.core.context import Context
from portside.flows.deploy import agent_settings
from portside.flows.fleet.describe import read_overrides, to_json_values
from portside.flows.fleet.spec import SandboxSpec


def format_text(context: Context, sandbox: Sandbox, spec: SandboxSpec) -> str:
    if not spec.overrides:
        return ""
    agent = agents.get(sandbox.agent)
    if agent.overrides_file.endswith(".yaml"):
        values = _keep_types(spec.overrides, read_overrides(context.services, sandbox))
        text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True).strip()
    else:
        text = json.dumps(spec.overrides, indent=2, ensure_ascii=False)
    try:
        agent.read_overrides(text)
    except ValueError as error:
        raise UsageError(f"{agent.name} cannot read the overrides.", "", detail=f"{error}.") from None
    return text


def _keep_types(wanted: Any, stored: Any) -> Any:
    """Return `wanted`, with the stored keys and values wherever they are the same but for a type that JSON lacks."""
    if isinstance(wanted, Mapping) and isinstance(stored, Mapping):
        keys = {str(key): key for key in stored}
        return {keys.get(key, key): _keep_types(inner, stored.get(keys.get(key))) for key, inner in wanted.items()}
    return stored if json.dumps(to_json_values(stored)) == json.dumps(wanted) else wanted


def keep_comments(context: Context, sandbox: Sandbox) -> None:
    """Copy the overrides file if it may have comments, since a fleet file holds only its values."""
    path = agent_settings.get_overrides_path(context.services, sandbox)
    if path.exists() and re.search(r"(^|\s)(#|//|/\*)", text := read_text(path)):
        write_private(copy := path.with_name(f"{path.name}.commented"), text.encode())
        context.prompter.say(f"The earlier overrides, with their comments, are in {copy}.")
