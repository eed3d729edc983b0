"""`secrets add|list|remove`: manages the keys of the agent's tools."""

from dataclasses import replace
from typing import Any

from portside import channels, models
from portside.domain import tool_keys
from portside.domain.credentials import format_model_command
from portside.domain.sandbox import Sandbox, ToolKey
from portside.domain.secret import Secret
from portside.domain.tool_keys import PRESETS, KeyDestination, find_preset, group_by_variable, list_slots
from portside.egress.hosts import is_local_name
from portside.errors import UsageError
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import acquire, kinds
from portside.flows.deploy import host_checks
from portside.flows.deploy.apply import apply_with_rollback
from portside.flows.deploy.upgrade import transaction
from portside.net.proxy_settings import is_lan, is_loopback
from portside.parsing.hosts import matches_host
from portside.parsing.private_hosts import clean_service
from portside.services import Services


def parse_key(
    variable: str, host: str = "", *, header: str = "", query: str = "", field: str = "", private: bool = False
) -> ToolKey:
    """Check what the user typed. A key with no host stands for the places that its variable already has."""
    key = ToolKey(tool_keys.clean_variable(variable), "", "", host, header, query, field, private=private)
    has_place = bool(header or query or field)
    if not (host or has_place or private):
        return key
    if not (host and has_place):
        remedy = "Give both, as in: --host api.example.com --header Authorization"
        raise UsageError("--host and one of --header, --query and --field go together.", remedy)
    if private and "://" not in host:
        service = clean_service(host, 80)
        # Any other name may lead across the internet, so plain HTTP to it takes an explicit http://.
        if service.port != 443 and (is_lan(service.host) or is_loopback(service.host) or is_local_name(service.host)):
            key = replace(key, host=str(service), plain_http=True)
    return tool_keys.clean_key(key)


def add(context: Context, name: str, key: ToolKey, read_only: bool | None = None) -> tuple[str, bool]:
    """Bind a key, and put that in force. Return its variable, and whether anything changed."""
    with transaction(context, name) as change:
        target = bind(change, change.sandbox, key, read_only)
        variable = key.variable if key.host else _resolve_variable(target, key.variable)
        return variable, apply_with_rollback(change, target)


def bind(
    change: SandboxTransaction,
    sandbox: Sandbox,
    key: ToolKey,
    read_only: bool | None = None,
    value: Secret | None = None,
) -> Sandbox:
    """Return the sandbox, uncommitted, with a new key, one more host for a key, or a key's new value.

    `key` is from `parse_key`. `read_only` applies at all the variable's hosts, and None leaves that as it is.
    With no `value`, the key comes from its variable, the store or a prompt.
    """
    context, grouped = change.context, group_by_variable(sandbox.record.tool_keys)
    refuse_reserved(sandbox, key.variable)
    variable = key.variable if key.host or key.preset else _resolve_variable(sandbox, key.variable)
    before = grouped.get(variable, [])
    keys = list({each.host: each for each in (*before, key)}.values()) if key.host or key.preset else before
    keys = keys or [_from_preset(variable)]
    is_limited = any(each.read_only for each in before) if read_only is None else read_only
    keys = [replace(each, hash="", read_only=is_limited) for each in keys]
    if is_limited and any(each.field for each in keys):
        raise UsageError(
            f"{variable} cannot be both read-only and in a field, since a GET has no body.",
            "Add --read-write, and limit the key where it is issued, as with a read-only OAuth scope.",
        )
    for server in sandbox.record.mcp_servers if read_only else ():
        if server.url and variable in server.keys:
            summary = f"The MCP server {server.name} cannot work with a read-only key, since its calls are POSTs."
            context.prompter.warn(summary, f"To undo this: portside secrets add {sandbox.name} {variable} --read-write")
    check_hosts(context, sandbox, [key] if key.host or key.preset else [] if before else keys)
    spec = kinds.describe_tool_key(key.variable, before[0].hash if before else "")
    is_changed = keys != [replace(each, hash="") for each in before]
    if value:
        secret = value
    elif secret := acquire.read_exported(context, spec):
        context.prompter.say(f"Taking the value from {key.variable}.")
    elif is_changed or (read_only is not None and not context.prompter.interactive):
        # The command is about the key's places or rights, so the stored value stays.
        secret = context.services.get_credential(sandbox, spec.known_hash)
    digest = change.put_secret(secret or acquire.ask(context, spec))
    grouped[variable] = [replace(each, hash=digest) for each in keys]
    return sandbox.with_record(tool_keys=tuple(each for keys in grouped.values() for each in keys))


def remove(context: Context, name: str, raw: str) -> tuple[str, bool]:
    variable = tool_keys.clean_variable(raw)
    with transaction(context, name) as change:
        bound = _resolve_variable(change.sandbox, variable)
        kept = tuple(key for key in change.sandbox.record.tool_keys if key.variable != bound)
        # There is no rollback, so that the key stays removed even if the agent fails to restart.
        return bound, change.commit_and_reload(change.sandbox.with_record(tool_keys=kept))


def build_report(services: Services, sandbox: Sandbox) -> dict[str, Any]:
    rows = [
        {
            "variable": variable,
            "preset": next((key.preset for key in keys if key.preset), None),
            "sentTo": [_describe_place(key, place) for key, place in list_slots(keys)],
            "stored": bool(services.get_credential(sandbox, keys[0].hash)),
        }
        for variable, keys in sorted(group_by_variable(sandbox.record.tool_keys).items())
    ]
    return {"sandbox": sandbox.name, "secrets": rows}


def _describe_place(key: ToolKey, place: KeyDestination) -> dict[str, Any]:
    names = {"header": place.header or None, "query": place.query or None, "field": place.field or None}
    flags = {"readOnly": key.read_only, "private": key.private, "plainHttp": key.plain_http}
    return {"host": place.address, **names, **flags}


def _resolve_variable(sandbox: Sandbox, variable: str) -> str:
    """Return the variable that a key is stored under. GH_TOKEN finds GITHUB_TOKEN, unless it is a key of its own."""
    keys, preset = sandbox.record.tool_keys, find_preset(variable)
    if preset is None or variable in group_by_variable(keys):
        return variable
    return next((key.variable for key in keys if key.preset == preset.id), variable)


def _from_preset(variable: str) -> ToolKey:
    preset = find_preset(variable)
    if preset is None:
        raise UsageError(
            f"Portside does not know where {variable} goes.",
            "Say where with --host, and --header, --query or --field. These need neither: "
            f"{', '.join(each.variables[0] for each in PRESETS.values())}.",
        )
    return ToolKey(variable, "", preset.id)


def refuse_reserved(sandbox: Sandbox, variable: str) -> None:
    another = "For a tool, choose another name, such as MY_SERVICE_KEY."
    if owner := tool_keys.find_reserved_use(variable, channels.load_manifests()):
        raise UsageError(f"{variable} belongs to {owner}.", another)
    for choice in () if variable in group_by_variable(sandbox.record.tool_keys) else sandbox.record.models:
        provider = models.PROVIDERS.get(choice.provider)
        if provider and variable in provider.list_key_variables(sandbox.agent):
            remedy = f"Change that key with `{format_model_command(sandbox.name, choice)}`. {another}"
            raise UsageError(f"{variable} belongs to the model.", remedy)


def check_hosts(context: Context, sandbox: Sandbox, keys: list[ToolKey]) -> None:
    """Raise if the proxy would keep one of the keys' hosts closed."""
    places = list_slots(keys)
    for host in (place.host for _, place in places):
        if entry := next((each for each in sandbox.record.denied_hosts if matches_host(each, host)), None):
            remedy = f"Open it first with `portside network allow {sandbox.name} '{entry}'`."
            raise UsageError(f"{host} is denied, so no key can go there.", remedy)
    host_checks.check_private(context, sandbox, [place.endpoint for key, place in places if key.private])
    public = [place.host for key, place in places if not (key.preset or key.private)]
    if found := host_checks.find_private(sandbox, public):
        raise UsageError(f"{found} is on a private network.", "If that service is your own, add --private.")
