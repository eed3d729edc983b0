"""What becomes of messages when Hermes is told to stop, on its own runner and adapter with no gateway."""

import pytest

from tests.support.agents.hermes_inputs import run as run

pytestmark = pytest.mark.prepared

RUNNER = """
run_path('guest/patch_loader.py')['install_patches']('patch_shutdown.py')
run_path('guest/prepare_home.py')['prepare']()
import asyncio, os
from gateway.config import Platform, PlatformConfig
from gateway.platforms.base import BasePlatformAdapter, MessageEvent, SendResult
from gateway.run import GatewayRunner
from gateway.session import SessionSource

class Adapter(BasePlatformAdapter):
    async def connect(self, **_): ...
    async def disconnect(self): print("disconnected")
    async def get_chat_info(self, chat_id): ...
    async def send(self, chat_id, content, **_):
        print(content)
        return SendResult(True)

async def answer(event):
    await asyncio.sleep(0.5)
    return f"echo {event.text}"

def message(text, sender=os.environ["TELEGRAM_ALLOWED_USERS"].split(",")[0]):
    return MessageEvent(text, source=SessionSource(Platform.TELEGRAM, chat_id=sender, user_id=sender))

runner, adapter = GatewayRunner(), Adapter(PlatformConfig(), Platform.TELEGRAM)
runner.adapters[Platform.TELEGRAM] = adapter
adapter.set_message_handler(answer)
"""
STOP = """
async def main():
    await adapter.handle_message(message("begun"))
    stopped = asyncio.create_task(runner.stop())
    await asyncio.sleep(0.1)
    await adapter.handle_message(message("late"))
    await adapter.handle_message(message("let me in", sender="666"))
    await stopped
asyncio.run(main())
"""
START = """
async def main():
    await runner._finish_startup_restore()
    await runner.stop()
asyncio.run(main())
"""


def test_a_begun_turn_is_answered_now_and_a_later_message_once_at_the_next_start(run):
    assert run(RUNNER + STOP).splitlines() == ["echo begun", "disconnected"]
    assert run(RUNNER + START).splitlines() == ["echo late", "disconnected"]
    assert run(RUNNER + START).splitlines() == ["disconnected"]


def test_a_message_that_the_next_one_overtakes_is_not_asked_for_again(run):
    script = """
run_path('guest/patch_loader.py')['install_patches']('patch_shutdown.py')
from gateway.run import _normalize_empty_agent_response as explain
for cause in ("and another thing", "Stop requested"):
    print("again" in explain({"interrupted": True, "api_calls": 0, "interrupt_message": cause}, ""))
"""
    assert run(script).split() == ["False", "True"]
