"""Talking to a real agent, whose model is the stand-in."""

import json
import time

from tests.support.harness.world import OWNER
from tests.support.standins.model import Model, new_key
from tests.support.standins.service import random_text


def read_replies():
    """Pause as a person would. Hermes can drop a message that comes while it is still winding up its last turn."""
    time.sleep(1)


def answers(bot, person=OWNER):
    word = random_text(8)
    return bot.ask(person, f"say: {word}", expect=f"echo: {word}", timeout=60)


def recalls(bot, word):
    return "yes" in bot.ask(OWNER, f"recall: {word}", expect=f"recalled {word}")


def assert_model_takes_over(world, provider, key_prefix, model_id):
    """The very next message after `model set` goes to the new model."""
    model = world.internet.mount(Model(key=key_prefix and new_key(key_prefix)))
    world.canaries += [model.key] if key_prefix else []
    path = {"ollama": "", "compatible": "/v1"}.get(provider)
    address = [] if path is None else ["--model-url", world.internet.serve_plain(model) + path]

    flags = ["--provider", provider, "--model", model_id, *address]
    world.user.run("model", "set", "ada", *flags, PORTSIDE_MODEL_KEY=model.key or "")

    model.requests.clear()
    assert answers(world.bot)
    first = next(request for request in model.requests if b"say: " in request.body)
    assert model_id in first.path or json.loads(first.body)["model"] == model_id
    return model
