"""Ollama's replies about a model: the window is plausible and within the model's own, or the Failure has a remedy."""

from contextlib import suppress

from portside import models
from portside.domain.secret import Secret
from portside.errors import Failure
from portside.models.fit import ModelNeeds, find_shortfall
from portside.models.ollama import inspect_model, is_ollama
from portside.models.probe import ModelProbe
from tests.fuzz import calls, shapes
from tests.fuzz.providers import OutOfReplies, ScriptedHttp, check_failure

SHOWN = {"model_info": {"general.architecture": "q", "q.context_length": 40960}, "capabilities": ["tools", "vision"]}
RUNNING = {"models": [{"name": "M:latest", "context_length": 4096}, {"name": "n", "context_length": 1}]}
SEEDS = shapes.seeds(
    {"replies": [SHOWN, {}, RUNNING]},
    {"replies": [SHOWN | {"parameters": "stop a\nnum_ctx   999999"}]},
    {"replies": [SHOWN | {"parameters": "num_ctx 0"}, [500, {"error": "no memory"}]]},
    {"replies": [SHOWN | {"remote_host": "https://a.test"}]},
    {"replies": [[404, {"error": "not found"}]]},
    {"replies": [{"data": [{"id": "m", "owned_by": "library"}], "models": [{"name": "m"}]}, {"version": "1"}]},
)
NEEDS = (ModelNeeds(min_context_window=64000, tools=True), ModelNeeds(ollama_context_window=32768))
mutate = shapes.mutator(SEEDS, "models")


def _build_probe(data):
    http = ScriptedHttp(shapes.document_in(data).get("replies"))
    http.timeout = 1
    return ModelProbe(http, models.get_provider("ollama"), "http://a.test/v1", Secret(calls.SECRET))


def feed(data):
    with suppress(OutOfReplies, Failure):
        assert isinstance(is_ollama(_build_probe(data)), bool)
    for needs in NEEDS:
        with suppress(OutOfReplies):
            try:
                served = inspect_model(_build_probe(data), "m", needs, None, may_load=True)
            except Failure as failure:
                check_failure(failure, calls.SECRET)
                continue
            window = served.facts.context_window
            assert window is None or 0 < window <= (served.max_window or 2**31)
            if window and window < needs.min_context_window:
                check_failure(find_shortfall("m", served, needs), calls.SECRET)
