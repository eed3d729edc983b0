"""A model that fails or hangs, and the `model set` that gets Hermes past it."""

import asyncio

from aiohttp import web

from tests.support.harness.talk import answers, read_replies
from tests.support.harness.world import OWNER
from tests.support.standins.model import Model, new_key
from tests.support.standins.service import wait_for


class FailingModel(Model):
    """OpenAI, whose chat calls can run out of credit or hang."""

    failure = None
    failed_calls = 0

    async def handle(self, request):
        if request.method != "POST" or not self.failure:
            return await super().handle(request)
        self.failed_calls += 1
        if self.failure == "hang":
            await asyncio.Event().wait()
        message = "You exceeded your current quota, please check your plan and billing details."
        error = {"message": message, "type": "insufficient_quota", "param": None, "code": "insufficient_quota"}
        return web.json_response({"error": error}, status=429)


def set_model(world, provider, model_id, key_prefix):
    model = world.internet.mount(FailingModel(key=new_key(key_prefix)))
    world.canaries.append(model.key)
    # A connection that is still open leads to the stand-in that this one replaces.
    world.internet.fault("api.openai.com", None)
    world.user.run("model", "set", "ada", "--provider", provider, "--model", model_id, PORTSIDE_MODEL_KEY=model.key)
    return model


def run_out_of_credit(world, model):
    model.failure, said = "no credit", len(world.bot.sent)
    read_replies()
    world.bot.say(OWNER, "say: too dear")
    # Portside's alert comes, and Hermes's own report.
    for from_portside in (True, False):
        wait_for(
            lambda wanted=from_portside: any(
                each.text.startswith("Portside") == wanted for each in world.bot.sent[said:]
            ),
            60,
            lambda: f"a report of the refusal; sent: {world.bot.sent[said:]}",
        )
    read_replies()


def assert_no_lockout(world):
    model = set_model(world, "openai", "gpt-5-mini", "sk-proj-")
    run_out_of_credit(world, model)
    assert "exhausted" in world.user.inside("ada", "cat ~/.hermes/auth.json")

    # A top-up needs no command.
    model.failure = None
    assert answers(world.bot)

    model = set_model(world, "openai", "gpt-5-mini", "sk-proj-")
    assert "exhausted" not in world.user.inside("ada", "cat ~/.hermes/auth.json")
    assert answers(world.bot)

    model.failure = "hang"
    read_replies()
    world.bot.say(OWNER, "say: never mind")
    wait_for(lambda: model.failed_calls, 60, "the turn to begin")
    model = set_model(world, "anthropic", "claude-sonnet-4-5", "sk-ant-api03-")
    assert answers(world.bot) and model.calls
