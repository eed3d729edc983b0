"""Serves an agent's web UI on the host's loopback, to the holder of a link, until it is told to end."""

import asyncio
import contextlib
import errno
import hmac
import signal
import socket
import time
from collections.abc import Callable

from aiohttp import web

from portside import agents
from portside.agents.base import Agent
from portside.agents.web_ui import WebUi, WebUiDisabled
from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.flows.core.context import Context
from portside.flows.core.wait import unreachable_error
from portside.flows.dashboard.auth import DashboardAuth
from portside.flows.dashboard.connector import UiConnector
from portside.flows.dashboard.relay import DashboardRelay
from portside.launch.build import derive_local_token
from portside.net.memory_budget import MemoryBudget
from portside.net.server import BoundedHttpServer
from portside.supervisor.client import observe
from portside.supervisor.daemon.webhooks import describe_bind_error

_DEFAULT_PORTS = range(8750, 8800)
_BOOT_TIMEOUT = 120
# For a server that has ended because another dashboard's has just taken the port.
_GRACE_SECONDS = 1
_MAX_CONNECTIONS = 128
# Bytes of heads and WebSocket messages, in all connections.
_MAX_BUFFERED_BYTES = 96 << 20


def serve(context: Context, name: str, port: int | None, on_ready: Callable[[str, int], None]) -> None:
    """`announce` gets the link and the port, once the link works. Returns at Ctrl-C or SIGTERM."""
    sandbox = context.services.store.get(name)
    agent = agents.get(sandbox.agent)
    if (web_ui := agent.web_ui) is None:
        raise Failure(f"{agent.name} has no web UI.", f"Talk to it in your chat, or see `portside status {name}`.")
    _require_running(context, sandbox)
    guard = _build_auth(context, sandbox, agent, web_ui)
    source = UiConnector(context.services.engine(sandbox), sandbox.instance, web_ui)
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(each) for each in _listen(port)]
        _wait_for_web_ui(context, sandbox, agent, source)
        chosen = listeners[0].getsockname()[1]

        async def run() -> None:
            async with contextlib.aclosing(
                DashboardRelay(sandbox.name, web_ui, source.connect, MemoryBudget(_MAX_BUFFERED_BYTES))
            ) as relay:
                await _serve_on(listeners, guard, relay, lambda: on_ready(guard.build_link(chosen), chosen))

        asyncio.run(run())


def _require_running(context: Context, sandbox: Sandbox) -> None:
    report = observe.get_status(context.services, sandbox)
    if report is None:
        raise Failure(f"{sandbox.name} is not running.", f"Start it with `portside start {sandbox.name}`.")
    if report.agent == "unknown":
        raise unreachable_error(sandbox, report.reason)
    if report.agent == "failed":
        raise Failure(f"The agent of {sandbox.name} has failed.", f"`portside doctor {sandbox.name}` looks for why.")


def _build_auth(context: Context, sandbox: Sandbox, agent: Agent, web_ui: WebUi) -> DashboardAuth:
    authority = context.services.get_secret(sandbox, sandbox.record.ca_hash)
    if authority is None:
        raise Failure(f"The CA of {sandbox.name} is missing.", f"`portside rebuild {sandbox.name}` makes a new one.")
    overrides = context.services.get_secret(sandbox, sandbox.record.overrides_hash)
    try:
        entrance = web_ui.login_path(
            agent.read_overrides(overrides) if overrides else {}, derive_local_token(authority)
        )
    except WebUiDisabled as setting:
        raise Failure(
            f"The overrides of {sandbox.name} switch {agent.name}'s web UI off.",
            f"Remove `{setting}` with `portside config edit {sandbox.name}`.",
        ) from None
    # The same at each run, so that the UI keeps its preferences, and another for each sandbox.
    return DashboardAuth(hmac.new(authority.encode(), b"dashboard host", "sha256").hexdigest()[:12], entrance)


def _listen(port: int | None) -> list[socket.socket]:
    for candidate in [port] if port else _DEFAULT_PORTS:
        try:
            return _bind_loopbacks(candidate)
        except OSError as error:
            reason = describe_bind_error(candidate, error)
    raise Failure(reason, "Choose another with --port.")


def _bind_loopbacks(port: int) -> list[socket.socket]:
    """A browser tries ::1 first, so whoever else listened there would be handed the link."""
    first = socket.create_server(("127.0.0.1", port))
    try:
        return [first, socket.create_server(("::1", port), family=socket.AF_INET6)]
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            return [first]
        first.close()
        raise


def _wait_for_web_ui(context: Context, sandbox: Sandbox, agent: Agent, connector: UiConnector) -> None:
    deadline = time.monotonic() + _BOOT_TIMEOUT
    with context.prompter.working(f"Waiting for {agent.name}'s web UI"):
        while (connection := connector.connect()) is None:
            _require_running(context, sandbox)
            if connector.last_exit:
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            if time.monotonic() > deadline:
                said = (
                    (connector.last_exit.stdout + connector.last_exit.stderr).strip().splitlines()
                    if connector.last_exit
                    else []
                )
                raise Failure(
                    "\n  ".join([f"{agent.name}'s web UI did not start.", *(line[:160] for line in said[-6:])]),
                    f"`portside doctor {sandbox.name}` checks the sandbox, and `portside agents list` shows the "
                    "version that is known to work.",
                )
            time.sleep(0.2)
    connection.close()


async def _serve_on(
    listeners: list[socket.socket], auth: DashboardAuth, relay: DashboardRelay, on_ready: Callable[[], None]
) -> None:
    async def answer(request: web.BaseRequest) -> web.StreamResponse:
        if (own := auth.intercept(request)) is not None:
            return own
        with callers.serving(request):
            return await relay.handle(request)

    ending = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, ending.set)
    callers = BoundedHttpServer(answer, _MAX_CONNECTIONS, relay.budget, auto_decompress=False)
    attending = [asyncio.create_task(callers.serve(listener)) for listener in listeners]
    try:
        on_ready()
        await ending.wait()
    finally:
        for task in attending:
            task.cancel()
        await asyncio.wait(attending)
