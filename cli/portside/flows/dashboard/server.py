"""Waits for an agent's web UI, opens a loopback port for it, and serves that port until interrupted."""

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
from portside.net.server import BoundedHttpServer
from portside.supervisor.client import observe
from portside.supervisor.daemon.webhooks import describe_bind_error

_DEFAULT_PORTS = range(8750, 8800)
_BOOT_TIMEOUT = 120
# How long to keep waiting after the UI's server exits, since another dashboard's may have just taken its port.
_GRACE_SECONDS = 1
_MAX_CONNECTIONS = 128


def serve(context: Context, name: str, port: int | None, on_ready: Callable[[str, int], None]) -> None:
    """Serve the dashboard until Ctrl-C or SIGTERM. `on_ready` gets the link and the port once the link works."""
    sandbox = context.services.store.get(name)
    agent = agents.get(sandbox.agent)
    if (web_ui := agent.web_ui) is None:
        raise Failure(f"{agent.name} has no web UI.", f"Talk to it in your chat, or see `portside status {name}`.")
    _require_running(context, sandbox)
    auth = _build_auth(context, sandbox, agent, web_ui)
    connector = UiConnector(context.services.engine(sandbox), sandbox.instance, web_ui)
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(each) for each in _listen(port)]
        _wait_for_web_ui(context, sandbox, agent, connector)
        asyncio.run(_serve_on(listeners, auth, DashboardRelay(sandbox.name, web_ui, connector.connect), on_ready))


def _require_running(context: Context, sandbox: Sandbox) -> None:
    report = observe.get_status(context.services, sandbox)
    if report is None:
        raise Failure(f"{sandbox.name} is not running.", f"Start it with `portside start {sandbox.name}`.")
    if report.agent == "unknown":
        raise unreachable_error(sandbox, report.reason)
    if report.agent == "failed":
        raise Failure(f"The agent of {sandbox.name} has failed.", f"Run `portside doctor {sandbox.name}` to see why.")


def _build_auth(context: Context, sandbox: Sandbox, agent: Agent, web_ui: WebUi) -> DashboardAuth:
    ca_pem = context.services.get_private_text(sandbox, sandbox.record.ca_hash)
    if ca_pem is None:
        raise Failure(f"The CA of {sandbox.name} is missing.", f"`portside rebuild {sandbox.name}` makes a new one.")
    overrides = context.services.get_private_text(sandbox, sandbox.record.overrides_hash)
    try:
        login_path = web_ui.login_path(agent.read_overrides(overrides) if overrides else {}, derive_local_token(ca_pem))
    except WebUiDisabled as setting:
        remedy = f"Remove `{setting}` with `portside config edit {sandbox.name}`."
        raise Failure(f"The overrides of {sandbox.name} switch {agent.name}'s web UI off.", remedy) from None
    # The host name differs between sandboxes but not between runs, so that the UI keeps its preferences.
    return DashboardAuth(hmac.new(ca_pem.encode(), b"dashboard host", "sha256").hexdigest()[:12], login_path)


def _listen(port: int | None) -> list[socket.socket]:
    for candidate in [port] if port else _DEFAULT_PORTS:
        try:
            return _bind_loopbacks(candidate)
        except OSError as error:
            reason = describe_bind_error(candidate, error)
    raise Failure("Cannot open a port for the dashboard.", "Choose another with --port.", detail=reason)


def _bind_loopbacks(port: int) -> list[socket.socket]:
    """Listen on both loopbacks. A browser tries ::1 first, so another program there would receive the link."""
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
                output = connector.last_exit.stdout + connector.last_exit.stderr if connector.last_exit else ""
                raise Failure(
                    f"{agent.name}'s web UI did not start.",
                    f"`portside doctor {sandbox.name}` checks the sandbox, and `portside agents list` shows the "
                    "version that is known to work.",
                    detail="\n".join(line[:160] for line in output.strip().splitlines()[-6:]),
                )
            time.sleep(0.2)
    connection.close()


async def _serve_on(
    listeners: list[socket.socket], auth: DashboardAuth, relay: DashboardRelay, on_ready: Callable[[str, int], None]
) -> None:
    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        if (response := auth.intercept(request)) is not None:
            return response
        with server.serving(request):
            return await relay.handle(request)

    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    server = BoundedHttpServer(handle, _MAX_CONNECTIONS, relay.budget, auto_decompress=False)
    tasks = [asyncio.create_task(server.serve(listener)) for listener in listeners]
    try:
        port = listeners[0].getsockname()[1]
        on_ready(auth.build_link(port), port)
        await stopped.wait()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
