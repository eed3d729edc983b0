"""Connects to each MCP server as the agent does."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding, report_failure
from portside.doctor.pool import DeadlinePool, PoolTask
from portside.domain.mcp import McpServer
from portside.domain.wording import pluralize
from portside.errors import EngineUnreachable, Failure

if TYPE_CHECKING:
    from portside.flows.configure.mcp_probe import McpTool

# OpenClaw gives a local server this long to start.
_START_SECONDS = 30
_DEADLINE_SECONDS = 45

Probes = Mapping[McpServer, PoolTask[list["McpTool"] | None]]


def start_mcp_probes(target: CheckContext) -> Probes:
    """Start connecting. These calls have a deadline of their own, since an agent's client takes seconds to load."""
    servers = target.record.mcp_servers
    if target.offline or not (servers and target.is_built and target.record.running):
        return {}
    from portside.flows.configure.mcp_probe import list_tools

    probe = partial(list_tools, target.services, target.sandbox, start_seconds=_START_SECONDS)
    with DeadlinePool(_DEADLINE_SECONDS) as pool:
        return {server: pool.submit(partial(probe, server)) for server in servers}


def check_mcp_servers(target: CheckContext, probes: Probes) -> Iterator[Finding]:
    for server in target.record.mcp_servers:
        yield _check_server(target, server, *target.await_call(probes.get(server)))


def _check_server(
    target: CheckContext, server: McpServer, tools: list["McpTool"] | None, error: Exception | None
) -> Finding:
    subject = f"The MCP server {server.name}"
    if tools is not None:
        return Finding("mcp.ok", "ok", f"{subject} answers, with {pluralize(len(tools), 'tool')}.")
    if isinstance(error, Failure) and not isinstance(error, EngineUnreachable):
        return report_failure("mcp.failing", error, severity="warning")
    if error and not isinstance(error, Failure):
        remedy = f"Run `portside mcp list {target.name} --check`."
        return Finding("mcp.unchecked", "unchecked", f"The time ran out before {server.name} was checked.", remedy)
    reason = " (--offline)" if target.offline else ", since the agent is not running"
    return Finding("mcp.unchecked", "unchecked", f"{subject} was not checked{reason}.")
