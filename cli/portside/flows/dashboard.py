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
from portside.agents.web_ui import SwitchedOff, WebUi
from portside.egress.allowance import Allowance
from portside.errors import Failure
from portside.flows.context import Context
from portside.flows.dashboard_guard import Guard
from portside.flows.dashboard_relay import Relay
from portside.flows.dashboard_source import Source
from portside.flows.readiness import unknown
from portside.plan.sandbox import Sandbox
from portside.supervisor import observe
from portside.supervisor.assemble import local_token
from portside.supervisor.callers import Callers
from portside.supervisor.inbound import why_shut

_USUAL_PORTS = range(8750, 8800)
_BOOT_SECONDS = 120
# For a server that has ended because another dashboard's has just taken the port.
_GRACE_SECONDS = 1
_MOST_CONNECTIONS = 128
# Bytes of heads and WebSocket messages, in all connections.
_MOST_HELD = 96 << 20


def serve(context: Context, name: str, port: int | None, announce: Callable[[str, int], None]) -> None:
    """`announce` gets the link and the port, once the link works. Returns at Ctrl-C or SIGTERM."""
    sandbox = context.site.store.get(name)
    agent = agents.get(sandbox.agent)
    if (web_ui := agent.web_ui) is None:
        raise Failure(f"{agent.name} has no web UI.", f"Talk to it in your chat, or see `portside status {name}`.")
    _require_running(context, sandbox)
    guard = _guard(context, sandbox, agent, web_ui)
    source = Source(context.site.engine(sandbox), sandbox.instance, web_ui)
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(each) for each in _listen(port)]
        _await_web_ui(context, sandbox, agent, source)
        chosen = listeners[0].getsockname()[1]

        async def run() -> None:
            async with contextlib.aclosing(Relay(sandbox.name, web_ui, source.dial, Allowance(_MOST_HELD))) as relay:
                await _answer_on(listeners, guard, relay, lambda: announce(guard.link(chosen), chosen))

        asyncio.run(run())


def _require_running(context: Context, sandbox: Sandbox) -> None:
    report = observe.report_of(context.site, sandbox)
    if report is None:
        raise Failure(f"{sandbox.name} is not running.", f"Start it with `portside start {sandbox.name}`.")
    if report.agent == "unknown":
        raise unknown(sandbox, report.reason)
    if report.agent == "failed":
        raise Failure(f"The agent of {sandbox.name} has failed.", f"`portside doctor {sandbox.name}` looks for why.")


def _guard(context: Context, sandbox: Sandbox, agent: Agent, web_ui: WebUi) -> Guard:
    authority = context.site.secret(sandbox, sandbox.record.authority)
    if authority is None:
        raise Failure(f"The CA of {sandbox.name} is missing.", f"`portside rebuild {sandbox.name}` makes a new one.")
    overrides = context.site.secret(sandbox, sandbox.record.overrides)
    try:
        entrance = web_ui.entrance(agent.read_overrides(overrides) if overrides else {}, local_token(authority))
    except SwitchedOff as setting:
        raise Failure(
            f"The overrides of {sandbox.name} switch {agent.name}'s web UI off.",
            f"Remove `{setting}` with `portside config edit {sandbox.name}`.",
        ) from None
    # The same at each run, so that the UI keeps its preferences, and another for each sandbox.
    return Guard(hmac.new(authority.encode(), b"dashboard host", "sha256").hexdigest()[:12], entrance)


def _listen(port: int | None) -> list[socket.socket]:
    for candidate in [port] if port else _USUAL_PORTS:
        try:
            return _loopbacks(candidate)
        except OSError as error:
            reason = why_shut(candidate, error)
    raise Failure(reason, "Choose another with --port.")


def _loopbacks(port: int) -> list[socket.socket]:
    """A browser tries ::1 first, so whoever else listened there would be handed the link."""
    first = socket.create_server(("127.0.0.1", port))
    try:
        return [first, socket.create_server(("::1", port), family=socket.AF_INET6)]
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            return [first]
        first.close()
        raise


def _await_web_ui(context: Context, sandbox: Sandbox, agent: Agent, source: Source) -> None:
    deadline = time.monotonic() + _BOOT_SECONDS
    with context.prompter.working(f"Waiting for {agent.name}'s web UI"):
        while (connection := source.dial()) is None:
            _require_running(context, sandbox)
            if source.ended:
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            if time.monotonic() > deadline:
                said = (source.ended.output + source.ended.errors).strip().splitlines() if source.ended else []
                raise Failure(
                    "\n  ".join([f"{agent.name}'s web UI did not start.", *(line[:160] for line in said[-6:])]),
                    f"`portside doctor {sandbox.name}` checks the sandbox, and `portside agents list` shows the "
                    "version that is known to work.",
                )
            time.sleep(0.2)
    connection.close()


async def _answer_on(listeners: list[socket.socket], guard: Guard, relay: Relay, ready: Callable[[], None]) -> None:
    async def answer(request: web.BaseRequest) -> web.StreamResponse:
        if (own := guard.intercept(request)) is not None:
            return own
        with callers.serving(request):
            return await relay.answer(request)

    ending = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, ending.set)
    callers = Callers(answer, _MOST_CONNECTIONS, relay.allowance, auto_decompress=False)
    attending = [asyncio.create_task(callers.attend(listener)) for listener in listeners]
    try:
        ready()
        await ending.wait()
    finally:
        for task in attending:
            task.cancel()
        await asyncio.wait(attending)
