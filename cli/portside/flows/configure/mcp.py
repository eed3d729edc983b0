"""`mcp add|list|remove`: manages the MCP servers that the agent's model may call."""

import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from portside import agents
from portside.domain import mcp_keys
from portside.domain.mcp import McpServer
from portside.domain.mcp_input import clean_name, clean_server
from portside.domain.sandbox import Sandbox, ToolKey
from portside.domain.tool_keys import clean_key, find_preset
from portside.errors import CredentialRejected, EngineUnreachable, Failure, UsageError
from portside.flows.configure import mcp_probe, tool_keys
from portside.flows.configure.mcp_probe import McpTool
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.core.wait import wait_for_channels
from portside.flows.credentials import acquire, kinds
from portside.flows.deploy import host_checks
from portside.flows.deploy.apply import apply_with_rollback, may_be_running
from portside.flows.deploy.upgrade import transaction
from portside.launch.mcp import is_opened
from portside.parsing.json_fields import get_dict
from portside.services import Services
from portside.supervisor.client import observe


@dataclass(frozen=True)
class AddedServer:
    server: McpServer
    changed: bool
    # None if the server was not checked.
    tools: list[McpTool] | None


def add(context: Context, name: str, raw: McpServer) -> AddedServer:
    """Add the server, or replace the one of its name. If the agent cannot connect to it, take the change back."""
    server = clean_server(raw)
    with transaction(context, name) as change:
        before = change.sandbox
        check_server(context.services, before, server)
        verify = context.verify and may_be_running(change)
        if verify and server.command:
            # This is the likeliest fault, and finding it now saves two restarts.
            mcp_probe.require_program(context.services, before, server)
        changed = apply_with_rollback(change, with_server(change, before, server))
        server = mcp_keys.find_server(change.sandbox, server.name) or server
        if not verify:
            return AddedServer(server, changed, None)
        try:
            with context.prompter.working(f"Connecting to {server.name}"):
                working, tools = mcp_probe.find_transport(context.services, change.sandbox, server)
        except EngineUnreachable as failure:
            raise failure.reword(remedy=f"{failure.remedy} The server stays, unchecked.") from None
        except Failure as failure:
            raise _take_back(change, before, server, failure) from None
        except KeyboardInterrupt:
            change.commit_and_reload(before)
            raise
        if working != server:
            apply_with_rollback(change, _with_transport(change.sandbox, working))
        return AddedServer(working, changed or working != server, tools)


def _with_transport(sandbox: Sandbox, server: McpServer) -> Sandbox:
    servers = (server if each.name == server.name else each for each in sandbox.record.mcp_servers)
    return sandbox.with_record(mcp_servers=tuple(servers))


def _take_back(change: SandboxTransaction, before: Sandbox, server: McpServer, failure: Failure) -> Failure:
    """Restore the sandbox, wait until its agent is up again, and return the failure to raise."""
    remedy, since = failure.remedy, time.time()
    if isinstance(failure, CredentialRejected) and change.sandbox.secret_hashes() - before.secret_hashes():
        remedy = f"Give the right key in {server.keys[0]}. If it is right, say where it goes with --header or --query."
    if change.commit_and_reload(before):
        wait_for_channels(change.context, change.sandbox, (), since)
    return failure.reword(remedy=f"{remedy}\nNothing was changed. With --no-verify, the server is added as it is.")


def remove(context: Context, name: str, raw: str) -> tuple[McpServer | None, list[str]]:
    """Remove the server. Return it, if there was one, and the variables of the keys that were deleted with it."""
    server_name = clean_name(raw)
    with transaction(context, name) as change:
        before = change.sandbox
        server = mcp_keys.find_server(before, server_name)
        target = mcp_keys.detach(before, server, _read_overrides(context.services, before)) if server else before
        # There is no rollback, so that the host stays closed even if the agent fails to restart.
        change.commit_and_reload(target)
        if _find_override(context.services, before, server.name if server else server_name):
            remedy = f"Take it out with `portside config edit {before.name}`."
            context.prompter.warn(f"The overrides still have an entry for {server_name}.", remedy)
        return server, [key for key in (server.keys if server else ()) if not mcp_keys.list_bindings(target, key)]


def check_server(services: Services, sandbox: Sandbox, server: McpServer) -> None:
    """Raise UsageError if the sandbox cannot take this clean server."""
    if _find_override(services, sandbox, server.name).keys() & {"url", "command"}:
        remedy = f"Choose another name, or take that one out with `portside config edit {sandbox.name}`."
        raise UsageError(f"The overrides already define an MCP server {server.name}.", remedy)
    for variable in server.keys:
        tool_keys.refuse_reserved(sandbox, variable)
        if server.command and not (mcp_keys.list_bindings(sandbox, variable) or find_preset(variable)):
            command = f"portside secrets add {sandbox.name} {variable} --host HOST --header HEADER"
            summary = f"{variable} has no host. The server gets a placeholder, which only works at the key's own host."
            raise UsageError(summary, f"Say where the server sends it first: {command}")
    if server.url:
        _check_remote(sandbox, server)


def _check_remote(sandbox: Sandbox, server: McpServer) -> None:
    mcp_probe.require_open_host(sandbox, server)
    if not is_opened(sandbox, server) and host_checks.find_private(sandbox, [server.host]):
        raise mcp_probe.build_private_error(sandbox, server)
    if server.keys and not (server.is_encrypted or is_opened(sandbox, server)):
        raise UsageError("A key goes to a public host only over HTTPS.", "Give the server's https:// address.")
    for key in sandbox.record.tool_keys:
        if key.read_only and key.variable in server.keys:
            remedy = "Give the server a key under another name."
            raise UsageError(f"{key.variable} is read-only, and every call to an MCP server is a POST.", remedy)


def with_server(change: SandboxTransaction, sandbox: Sandbox, server: McpServer) -> Sandbox:
    """Return the sandbox, uncommitted, with this checked server and its keys. A key that it lacks is asked for."""
    if server.url and server.keys and (known_keys := mcp_keys.list_bindings(sandbox, server.keys[0])):
        # A key of its own under a preset's other name, such as GITHUB_PAT, would take that name from the preset.
        server = replace(server, keys=(known_keys[0].variable,))
    old = mcp_keys.find_server(sandbox, server.name)
    target = mcp_keys.detach(sandbox, old, _read_overrides(change.context.services, sandbox)) if old else sandbox
    if old and old.url == server.url:
        # A check may have found that this address needs the other transport.
        server = replace(server, transport=old.transport)
    new_keys = []
    for variable in server.keys:
        bound = mcp_keys.list_bindings(target, variable)
        known = next((key.hash for key in mcp_keys.list_bindings(sandbox, variable)), "")
        digest = _acquire_key(change, sandbox, variable, known, is_shared=bool(bound))
        keys = (replace(key, hash=digest) if key in bound else key for key in target.record.tool_keys)
        target = target.with_record(tool_keys=tuple(keys))
        if not (bound if server.command else any(mcp_keys.is_binding_of(server, key) for key in bound)):
            new_keys.append(bind_key(sandbox, server, variable, digest))
    added = mcp_keys.attach(target, server, new_keys)
    # Adding a server again must not count as a change only because its key has moved to the end.
    same_keys = set(added.record.tool_keys) == set(sandbox.record.tool_keys)
    return added.with_record(tool_keys=sandbox.record.tool_keys) if same_keys else added


def _acquire_key(change: SandboxTransaction, sandbox: Sandbox, variable: str, known: str, *, is_shared: bool) -> str:
    """Return the hash of the key's value. An exported value does not replace a key that other tools use."""
    context, spec = change.context, kinds.describe_tool_key(variable, known)
    stored, exported = context.services.get_credential(sandbox, known), acquire.read_exported(context, spec)
    if stored and is_shared:
        if exported and exported.hash != known:
            remedy = f"To switch to it: portside secrets add {sandbox.name} {variable}"
            context.prompter.warn(f"{variable} is not the key that {sandbox.name} has, so it is not used.", remedy)
        return known
    if exported:
        context.prompter.say(f"Taking the value from {variable}.")
    return change.put_secret(exported or stored or acquire.ask(context, spec))


def bind_key(sandbox: Sandbox, server: McpServer, variable: str, digest: str) -> ToolKey:
    if server.url:
        origin = f"{'https' if server.is_encrypted else 'http'}://{server.address}"
        key = ToolKey(variable, digest, host=origin, header=server.header, query=server.query)
        return clean_key(replace(key, private=is_opened(sandbox, server)))
    if preset := find_preset(variable):
        return ToolKey(variable, digest, preset.id)
    # The server that this one replaces had bound the key to its own host.
    remedy = f"Remove that server first, and bind the key with `portside secrets add {sandbox.name} {variable}`."
    raise UsageError(f"{variable} would have no host without the remote server {server.name}.", remedy)


def _read_overrides(services: Services, sandbox: Sandbox) -> str:
    return services.get_private_text(sandbox, sandbox.record.overrides_hash) or ""


def _find_override(services: Services, sandbox: Sandbox, server_name: str) -> dict[str, Any]:
    path, text = mcp_probe.get_client(sandbox).config_path, _read_overrides(services, sandbox)
    return get_dict(agents.get(sandbox.agent).read_overrides(text) if text else {}, *path, server_name)


def build_report(context: Context, sandbox: Sandbox, *, check: bool) -> dict[str, Any]:
    """List the servers. With `check`, connect to each, and add its tools or why it fails."""
    if check and sandbox.record.mcp_servers and not observe.get_status(context.services, sandbox):
        raise Failure(f"{sandbox.name} is not running.", f"Start it with `portside start {sandbox.name}`.")
    rows = [
        {
            "name": server.name,
            "transport": server.transport if server.url else "stdio",
            "url": server.url or None,
            "command": list(server.command) or None,
            "keys": list(server.keys),
            "header": server.header or None,
            "query": server.query or None,
            **(_check_for_report(context, sandbox, server) if check else {"tools": None, "error": None}),
        }
        for server in sandbox.record.mcp_servers
    ]
    return {"sandbox": sandbox.name, "servers": rows}


def _check_for_report(context: Context, sandbox: Sandbox, server: McpServer) -> dict[str, Any]:
    try:
        with context.prompter.working(f"Connecting to {server.name}"):
            tools = mcp_probe.list_tools(context.services, sandbox, server)
        if tools is None:
            raise Failure(f"The agent of {sandbox.name} is down.", f"Run `portside doctor {sandbox.name}`.")
    except Failure as failure:
        return {"tools": None, "error": {"message": failure.message, "remedy": failure.remedy}}
    return {"tools": [asdict(tool) for tool in tools], "error": None}
