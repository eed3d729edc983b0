"""`usage` and `status`, through the installed command."""

import json
import shlex
import time

import pytest

from portside.journal.file import JournalFile
from portside.journal.usage import USAGE, Usage, to_day
from portside.store import Store
from tests.support.harness.ollama import MODEL, Ollama
from tests.support.harness.state import entry
from tests.support.harness.world import OWNER
from tests.support.models.choose_model import choose, model_of
from tests.support.standins.model import Model
from tests.support.standins.service import wait_for

ZONE = "Pacific/Kiritimati"


def get_journal(user, name="ada"):
    store = Store(user.state)
    return JournalFile(store.folder(store.get(name).id))


def wait_for_rows(user, calls):
    wait_for(lambda: get_journal(user).query("SELECT sum(calls) FROM usage") == [(calls,)], 10, f"{calls} calls")
    return user.json("usage", "ada")["rows"]


@pytest.mark.long
def test_a_call_is_priced_and_lasts_through_a_rebuild(world, user, long):
    vars(world.model).update(input_tokens=600_000, cached_tokens=400_000, output_tokens=9000, reasoning_tokens=1000)
    world.onboard(TZ=ZONE)
    assert user.json("usage")["rows"] == [] and "ada has made no model call since" in user.run("usage").out
    world.bot.ask(OWNER, "model: one", expect="echo: one")
    if long:
        user.run("stop", "ada")
        user.run("start", "ada")
        user.run("rebuild", "ada", "--yes")
    world.bot.ask(OWNER, "model: two", expect="echo: two")
    (row,) = wait_for_rows(user, 2)
    # OpenAI lists gpt-5-mini at $0.25 for input, $0.025 for cached input and $2 for output.
    counts = {"inputTokens": 2_000_000, "outputTokens": 20_000, "cacheReadTokens": 800_000, "cacheWriteTokens": 0}
    total = counts | {"calls": 2, "uncountedCalls": 0, "cost": 0.36}
    assert row == total | {
        "sandbox": "ada",
        "day": to_day(time.time(), ZONE),
        "provider": "openai",
        "model": "gpt-5-mini",
    }
    assert user.json("status", "ada")["usageToday"] == total | {"complete": True}
    assert "2.0M tokens, $0.36" in user.run("status", "ada").out


def test_what_is_unknown_is_never_free_and_a_week_fits_one_screen(world, user):
    world.save_only(TZ=ZONE)
    days = [to_day(time.time() - back * 86400, ZONE) for back in range(9)]
    rows = {(day, "openai", "gpt-5-mini"): Usage(50_000, 900, calls=4, cost=0.5 + n) for n, day in enumerate(days)}
    for provider, model, usage in (
        ("openai", "gpt-4.1-nano", Usage(10**6, 10**6, calls=1, unpriced=1)),
        ("openai", "text-embedding-3-small", Usage(10**6, calls=1, unpriced=1)),
        ("openai", "an-unheard-of-model-with-a-very-long-name", Usage(5, 5, calls=1, unpriced=1)),
        ("openai", "tts-1", Usage(calls=2, uncounted=2, estimated_tokens=9, estimated_cost=9)),
        ("chatgpt", "gpt-5.4", Usage(5, 5, calls=1, unpriced=1)),
    ):
        rows[days[0], provider, model] = usage
    get_journal(user).add({(USAGE, key): (usage, 0) for key, usage in rows.items()})

    costs = {row["model"][:12]: row["cost"] for row in user.json("usage", "--since", "today")["rows"]}
    priced = {"gpt-5-mini": 0.5, "gpt-4.1-nano": 0.5, "text-embeddi": 0.02}
    assert costs == priced | {"an-unheard-o": None, "tts-1": None, "gpt-5.4": None}
    assert len(user.json("usage", "ada", "--since", days[8])["rows"]) == 14
    done = user.run("usage", "ada", PYTHONPROFILEIMPORTTIME="1")
    lines = done.out.splitlines()
    assert "click" in done.err and "genai_prices" not in done.err
    assert len(lines) <= 24 and max(map(len, lines)) < 80 and days[7] not in done.out
    assert "$0.00" not in done.out and "$25.02+" in done.out and "█" in done.out
    assert "No price is known for gpt-5.4 and an-unheard" in done.out
    assert "no count for 2 calls, to tts-1." in done.out
    assert "$1.02+, 2 calls not counted" in user.run("status", "ada").out

    assert "2h or 7d" in user.run("usage", "--since", "lately", code=2).err
    get_journal(user).path.write_bytes(b"damaged" * 999)
    assert "move it away" in user.run("usage", code=1).err
    assert user.json("status", "ada")["usageToday"] is None


@pytest.mark.long_only
def test_a_server_with_no_key_is_counted_by_any_route_and_gets_no_price(world, user):
    server = Model(key=None, hosts=())
    url = world.internet.serve_plain(server)
    choose(world, "--model-url", f"{url}/v1", "--model", "gpt-5-mini", "--network", "open")
    assert model_of(world).facts.price
    user.run("start", "ada")
    body = shlex.quote(json.dumps({"model": "gpt-5-mini", "messages": [{"role": "user", "content": "Hello."}]}))
    for route in ("http://127.0.0.1:3128/via/model", f"--noproxy '' -x http://127.0.0.1:3128 --proxytunnel {url}"):
        assert "choices" in user.inside("ada", f"curl -s -d {body} {route}/v1/chat/completions")
    assert [(row["inputTokens"], row["cost"]) for row in wait_for_rows(user, 2)] == [(20, None)]


@pytest.mark.long_only
@pytest.mark.prepared
def test_the_counts_equal_those_of_a_real_ollama(world, user, tmp_path):
    def ask(path, **fields):
        body = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": "Hello."}], **fields})
        reply = user.inside("ada", f"curl -sf -d {shlex.quote(body)} http://127.0.0.1:3128/via/model{path}")
        return json.loads([line for line in reply.splitlines() if "{" in line][-1].removeprefix("data: "))

    with Ollama(tmp_path / "ollama") as ollama:
        choose(world, "--model-url", ollama.url, "--model", MODEL)
        user.run("start", "ada")
        natives = (ask("/api/chat"), ask("/api/chat", stream=False), ask("/api/generate", prompt="Hi."))
        counts = [(each["prompt_eval_count"], each["eval_count"]) for each in natives]
        chat = {"temperature": 0, "max_tokens": 5}
        streamed = ask("/v1/chat/completions", **chat, stream=True, stream_options={"include_usage": True})["usage"]
        # The same call again, which does not ask for its count.
        assert "usage" not in ask("/v1/chat/completions", **chat, stream=True)
        chats = (streamed, streamed, ask("/v1/chat/completions", **chat)["usage"])
        counts += [(each["prompt_tokens"], each["completion_tokens"]) for each in chats]
        others = (
            ask("/v1/responses", input="Hi.", stream=True)["response"]["usage"],
            ask("/v1/messages", max_tokens=5)["usage"],
        )
        counts += [(each["input_tokens"], each["output_tokens"]) for each in others]
        (row,) = wait_for_rows(user, len(counts))
    assert min(map(min, counts)) > 0
    assert [row["inputTokens"], row["outputTokens"]] == list(map(sum, zip(*counts, strict=True)))
    assert (row["model"], row["uncountedCalls"], row["cost"]) == (entry(user).record.model.model, 0, None)
