"""Lets Hermes finish its turns before it stops, and keeps the messages that it has not begun on for the next start.

Hermes confirms a message as soon as it has it in memory. Its own shutdown discards those that are waiting, refuses new
ones, and does not wait for a reply to be sent.
"""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

# Engines kill after 30 seconds, and Hermes takes up to 7 to interrupt a turn and mark it for the next start.
WAIT_SECONDS = 20
# As long as Telegram keeps a message.
KEEP_SECONDS = 24 * 3600
WAITING_FILE = Path(os.environ["HERMES_HOME"], ".waiting-messages.json")
# An adapter joins the parts of a long text, or the photos of an album, in these.
_BATCHES = ("_pending_text_batches", "_pending_photo_batches", "_media_group_events")
_NOT_STORED = ("source", "message_type", "raw_message", "timestamp")

# The gateway's runner, once it has been told to stop.
_stopping_runner: Any = None
# The messages that are on their way from an adapter to a session.
_arriving: set[asyncio.Task[None]] = set()


def _read_waiting() -> list[dict[str, Any]]:
    try:
        return [saved for saved in json.loads(WAITING_FILE.read_text()) if time.time() - saved["kept"] < KEEP_SECONDS]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def _write_waiting(messages: list[dict[str, Any]]) -> None:
    if not messages:
        WAITING_FILE.unlink(missing_ok=True)
        return
    temporary = WAITING_FILE.with_suffix(".new")
    temporary.write_text(json.dumps(messages, default=str))
    temporary.replace(WAITING_FILE)


def _save_events(events: list[Any], *, first: bool = False) -> None:
    messages = [
        {
            "kept": time.time(),
            "source": event.source.to_dict(),
            "type": event.message_type.value,
            "fields": {each.name: getattr(event, each.name) for each in fields(event) if each.name not in _NOT_STORED},
        }
        for event in events
        if event.internal or _stopping_runner._is_user_authorized(event.source)
    ]
    try:
        _write_waiting([*messages, *_read_waiting()] if first else [*_read_waiting(), *messages])
    except OSError as error:
        print(f"Portside cannot keep {len(messages)} messages for the next start: {error}", file=sys.stderr)


def _take_waiting(runner: Any) -> list[Any]:
    """Return the kept messages of the platforms that are connected. The others stay for a later start."""
    from gateway.platforms.base import MessageEvent, MessageType
    from gateway.session import SessionSource

    events, remaining = [], []
    known = {each.name for each in fields(MessageEvent)}
    for message in _read_waiting():
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            source = SessionSource.from_dict(message["source"])
            if runner._adapter_for_source(source):
                values = {name: value for name, value in message["fields"].items() if name in known}
                events.append(MessageEvent(source=source, message_type=MessageType(message["type"]), **values))
            else:
                remaining.append(message)
    with suppress(OSError):
        _write_waiting(remaining)
    return events


def _save_queued(runner: Any) -> None:
    """Take the messages that wait for a turn out of Hermes's queues. They are older than those that came since."""
    events = []
    for adapter in runner.adapters.values():
        events += adapter._pending_messages.values()
        adapter._pending_messages.clear()
    for queue in (*runner._queued_events.values(), runner._startup_restore_queue):
        events += queue
        queue.clear()
    _save_events(events, first=True)


async def _stop_polling(adapter: Any) -> None:
    """Leave new messages with Telegram, and wait until those already fetched have been handed on."""
    application: Any = getattr(adapter, "_app", None)
    if getattr(application, "updater", None) and application.updater.running:
        await application.updater.stop()
        await application.update_queue.join()


def _is_busy(runner: Any) -> bool:
    adapters = runner.adapters.values()
    # A session's task outlasts its turn, since it also sends the reply.
    replying = any(not task.done() for adapter in adapters for task in adapter._session_tasks.values())
    batching = any(getattr(adapter, name, None) for adapter in adapters for name in _BATCHES)
    return bool(runner._active_work_count() or _arriving or replying or batching)


async def _finish_turns(runner: Any) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    polls = [asyncio.create_task(_stop_polling(adapter)) for adapter in runner.adapters.values()]
    while time.monotonic() < deadline and (_is_busy(runner) or not all(poll.done() for poll in polls)):
        await asyncio.sleep(0.05)
    _save_queued(runner)


def _wait_before_stopping(gateway: Any) -> None:
    runner_class = gateway.GatewayRunner
    stop, start_queued = runner_class.stop, runner_class._drain_startup_restore_queue
    finished: asyncio.Task[None] | None = None

    async def stop_after_turns(runner: Any, **options: Any) -> None:
        global _stopping_runner
        nonlocal finished
        _stopping_runner = runner
        finished = finished or asyncio.create_task(_finish_turns(runner))
        try:
            await finished
        finally:
            # Hermes marks each turn that it cuts off. Without this file, it would also resume every recent chat.
            with suppress(OSError):
                WAITING_FILE.with_name(".clean_shutdown").touch()
            await stop(runner, **options)

    async def start_with_waiting(runner: Any) -> Any:
        runner._startup_restore_queue[:0] = _take_waiting(runner)
        return await start_queued(runner)

    runner_class.stop, runner_class._drain_startup_restore_queue = stop_after_turns, start_with_waiting


def _keep_follow_ups(gateway: Any) -> None:
    """Keep Hermes from losing a message that closely follows another."""
    merge, begin_turn = gateway.merge_pending_message_event, gateway.GatewayRunner._init_cached_agent_for_turn
    explain_silence = gateway._normalize_empty_agent_response

    def explain_unless_followed(result: Any, response: str, **kwargs: Any) -> Any:
        # Hermes would ask for the message again, although the next turn answers it along with the one that followed.
        follow_up = result.get("interrupted") and result.get("interrupt_message")
        if follow_up and not gateway._is_control_interrupt_message(follow_up):
            return response
        return explain_silence(result, response, **kwargs)

    def begin_uninterrupted(agent: Any, *args: Any, **kwargs: Any) -> Any:
        # A message that comes as a turn ends leaves the agent marked as interrupted, which would cancel its own turn.
        if not gateway._is_control_interrupt_message(agent._interrupt_message):
            agent.clear_interrupt()
        return begin_turn(agent, *args, **kwargs)

    gateway._normalize_empty_agent_response = explain_unless_followed
    gateway.GatewayRunner._init_cached_agent_for_turn = staticmethod(begin_uninterrupted)
    # After three interruptions in a row, Hermes puts a message back in the place of the one that waits there.
    gateway.merge_pending_message_event = lambda *args, **kwargs: merge(*args, **kwargs | {"merge_text": True})


def _patch_gateway(gateway: Any) -> None:
    _wait_before_stopping(gateway)
    _keep_follow_ups(gateway)


def _save_while_stopping(base: Any) -> None:
    handle = base.BasePlatformAdapter.handle_message

    async def handle_or_save(adapter: Any, event: Any) -> None:
        if _stopping_runner:
            _save_events([event])
            return
        task = asyncio.create_task(handle(adapter, event))
        _arriving.add(task)
        task.add_done_callback(_arriving.discard)
        # An adapter cancels this call when the next message comes, although it has already let go of this message.
        await asyncio.shield(task)

    base.BasePlatformAdapter.handle_message = handle_or_save


PATCHES = {"gateway.run": _patch_gateway, "gateway.platforms.base": _save_while_stopping}
