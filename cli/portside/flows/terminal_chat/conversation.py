"""Holds the terminal's conversation with an agent, one turn at a time."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from portside import agents
from portside.domain.credentials import get_model_owner
from portside.domain.sandbox import Sandbox
from portside.errors import AgentFailure, Failure, UsageError
from portside.flows.core.context import Context
from portside.flows.core.wait import unreachable_error
from portside.flows.terminal_chat.bridge import CLOSED, Bridge, Event
from portside.redact import quote_redacted
from portside.store import file_lock
from portside.supervisor.client import observe

MAX_MESSAGE_BYTES = 1 << 20
# The agent may still be starting.
_READY_SECONDS = 120
_STOP_SECONDS = 10
_LAST_EVENTS = ("done", "error", "stopped", CLOSED.type)


class View(Protocol):
    """Shows a turn, and asks the owner what the agent wants to know."""

    def show_text(self, text: str) -> None: ...

    def show_tool(self, text: str) -> None: ...

    def show_late(self, text: str) -> None:
        """Show a reply that came between turns. Another thread calls this."""

    def ask_approval(self, text: str) -> bool: ...

    def ask_question(self, text: str, choices: Sequence[str]) -> str | None:
        """Return None if nobody can answer."""


@dataclass(frozen=True)
class Reply:
    text: str
    # What the agent asked to do, and was denied.
    denied: tuple[str, ...]


def require_fit(size: int) -> None:
    """Refuse a message of this many bytes if it is too long."""
    if size > MAX_MESSAGE_BYTES:
        remedy = "Copy the text in with `portside cp`, and ask the agent to read that file."
        raise UsageError("The message is over the limit of 1 MiB.", remedy)


def require_running(context: Context, sandbox: Sandbox) -> None:
    """Raise unless the sandbox runs an agent that can chat. At a terminal, offer the start or restart that it needs."""
    sandbox.require_finished()
    name, agent = sandbox.name, agents.get(sandbox.agent)
    if not agent.chat_command:
        raise Failure(f"{agent.name} has no terminal chat.", f"Use a chat app: portside channels add {name} CHANNEL")
    state, report = observe.get_state(context.services, sandbox)
    if report and state == "unknown":
        raise unreachable_error(sandbox, report.reason)
    if state == "failed":
        raise AgentFailure(f"{agent.name} has failed in {name}.", f"`portside status {name}` says why.")
    if state != "running":
        refusal, offer = Failure(f"{name} is not running.", f"Start it with `portside start {name}`."), "Start it?"
    elif report and report.is_outdated and not report.upgraded:
        refusal, offer = _outdated_error(name), "Restart it?"
    else:
        return
    if not (context.prompter.interactive and context.prompter.confirm(f"{refusal.summary} {offer}", True)):
        raise refusal
    # Imported late, since it loads every provider's client.
    from portside.flows.deploy import lifecycle

    lifecycle.start(context, name)


def _outdated_error(name: str) -> Failure:
    return Failure(f"{name} has run since before an upgrade of Portside.", f"Run `portside restart {name}`.")


class Conversation(AbstractContextManager["Conversation"]):
    """It connects when it must, so it outlasts a restart of the agent."""

    def __init__(self, context: Context, sandbox: Sandbox, view: View) -> None:
        self._context, self._sandbox, self._view = context, sandbox, view
        self._agent = agents.get(sandbox.agent)
        self._bridge: Bridge | None = None

    def __exit__(self, *_: object) -> None:
        self._disconnect(wait=True)

    def connect(self) -> Bridge:
        if self._bridge and self._bridge.is_alive:
            return self._bridge
        self._disconnect()
        services, name = self._context.services, self._sandbox.name
        # A rebuild may have moved it to another engine.
        sandbox = self._sandbox = services.store.get(name)
        bridge = Bridge(services.engine(sandbox), sandbox.instance, self._agent.chat_command, self._view.show_late)
        try:
            if (event := bridge.receive(_READY_SECONDS)).type != "ready":
                raise self._explain_exit(event.text or bridge.last_error)
        except BaseException as error:
            bridge.close(wait=False)
            if isinstance(error, TimeoutError):
                summary = f"{self._agent.name} did not open the chat in {_READY_SECONDS} seconds."
                raise AgentFailure(summary, f"`portside status {name}` says how it is doing.") from None
            raise
        self._bridge = bridge
        return bridge

    def send(self, text: str) -> Reply:
        """Run one turn. Ctrl-C stops the turn, and is raised once the agent has stopped."""
        require_fit(len(text.encode()))
        with self._take_turn():
            bridge, denied = self.connect(), list[str]()
            try:
                bridge.send("message", text=text)
                while (event := bridge.receive()).type not in _LAST_EVENTS:
                    self._handle(bridge, event, denied)
            except BaseException:
                self._stop(bridge)
                raise
        if event is CLOSED:
            self._disconnect()
            raise self._explain_exit(bridge.last_error)
        if event.type == "stopped":
            raise AgentFailure(f"{self._agent.name} stopped before it had answered.", "Send the message again.")
        if event.type == "error":
            raise self._explain_error(event.text)
        return Reply(event.text.strip("\n"), tuple(denied))

    def _take_turn(self) -> AbstractContextManager[object]:
        """Wait for the turn of any other `chat`, since an agent would merge the two messages into one turn."""
        waiting = partial(
            self._context.prompter.say, f"Waiting for the turn of another chat with {self._sandbox.name}."
        )
        return file_lock(self._context.services.folder(self._sandbox) / "chat.lock", -1, waiting)

    def _handle(self, bridge: Bridge, event: Event, denied: list[str]) -> None:
        if event.type == "text":
            self._view.show_text(event.text)
        elif event.type == "tool":
            self._view.show_tool(event.text)
        elif event.type == "approval":
            if not (allowed := self._view.ask_approval(event.text)):
                denied.append(event.text)
            bridge.send("answer", id=event.id, value=allowed)
        elif event.type == "question":
            bridge.send("answer", id=event.id, value=self._view.ask_question(event.text, event.choices))

    def _stop(self, bridge: Bridge) -> None:
        """Stop the turn. If it does not end in time, or at a second Ctrl-C, the bridge is dropped instead."""
        deadline = time.monotonic() + _STOP_SECONDS
        with suppress(Failure, OSError, KeyboardInterrupt):
            bridge.send("stop")
            while bridge.is_alive and (left := deadline - time.monotonic()) > 0:
                if bridge.receive(left).type in _LAST_EVENTS:
                    return
        self._disconnect()

    def _disconnect(self, *, wait: bool = False) -> None:
        if bridge := self._bridge:
            self._bridge = None
            bridge.close(wait=wait)

    def _explain_exit(self, said: str) -> Failure:
        name = self._sandbox.name
        state, report = observe.get_state(self._context.services, self._context.services.store.get(name))
        if state == "stopped":
            return Failure(f"{name} has stopped.", f"Start it with `portside start {name}`.")
        if report and report.is_outdated:
            return _outdated_error(name)
        remedy = f"It may be restarting, so try again. `portside status {name}` says how it is doing."
        return AgentFailure(f"The connection to {self._agent.name} broke off.", remedy, detail=_quote(said))

    def _explain_error(self, said: str) -> Failure:
        """Name the cause as `status` does, if the proxy saw it. The agent's own words often name the wrong remedy."""
        name, services = self._sandbox.name, self._context.services
        sandbox = services.store.get(name)
        _, report = observe.get_state(services, sandbox)
        events = report.events if report else []
        if problem := observe.find_model_problem(sandbox, events):
            return Failure(problem.summary, problem.remedy)
        if sandbox.record.model:
            owner = get_model_owner(sandbox.record.model).id
            event = observe.find_last_event(events, owner)
            if event and event.kind != "reply" and (failure := observe.explain_event(event, name, owner)):
                return failure.reword(prefix="The model did not answer. ")
        remedy = f"`portside doctor {name}` checks the model, and `portside logs {name}` has the agent's errors."
        return AgentFailure(f"{self._agent.name} could not answer.", remedy, detail=_quote(said))


def _quote(said: str) -> str:
    return f"It says: {quote_redacted(said)}" if said.strip() else ""
