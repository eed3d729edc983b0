"""Asks Ollama how it will run a model."""

import json
import re
import shlex
from dataclasses import replace
from typing import Any

from portside.errors import Unreachable
from portside.models.fit import Needs, Served, Unfit
from portside.models.listing import count_at, lists_word, objects_at, value_at
from portside.models.probe import Probe
from portside.plan.model import ModelFacts

_TOOLS_REMEDY = "Pull a model that can, and choose it with --model: `ollama pull qwen3`"


def is_ollama(probe: Probe) -> bool:
    """Other servers copy parts of Ollama's API, so its version alone is no proof."""
    owners = [entry.get("owned_by") for entry in probe.entries.values()]
    root = probe.at_root()
    claims = "library" in owners or root.send("GET", "/").body.strip() == b"Ollama is running"
    return claims and "version" in root.send("GET", "/api/version").json()


def inspect(probe: Probe, model: str, needs: Needs, known_window: int | None, *, patient: bool) -> Served:
    """`known_window` is what an earlier inspection gave, which spares an agent that sets num_ctx a second load.

    Unless `patient`, a model that is slow to load leaves its window unknown.
    """
    reply = probe.send("POST", "/api/show", json={"model": model})
    shown = reply.json()
    if reply.status == 404 and "error" in shown and not probe.is_hosted:
        raise Unfit("not-pulled", f"Ollama does not have {model}.", f"Pull it: `ollama pull {shlex.quote(model)}`")
    info = shown["model_info"] if isinstance(shown.get("model_info"), dict) else {}
    most = count_at({"most": info.get(f"{info.get('general.architecture')}.context_length")}, "most")
    facts = ModelFacts(
        context_window=most,
        images=lists_word(shown, "capabilities", "vision"),
        reasoning=lists_word(shown, "capabilities", "thinking"),
        tools=lists_word(shown, "capabilities", "tools"),
    )
    if probe.is_hosted or shown.get("remote_host") or model.endswith((":cloud", "-cloud")):
        # A cloud model always runs with its whole window, and takes no num_ctx.
        return Served(facts)
    in_modelfile = re.search(r"^num_ctx\s+(\d{1,9})", str(shown.get("parameters")), re.MULTILINE)
    window = int(in_modelfile[1]) if in_modelfile else None
    if not needs.ollama_context_window:
        window = window or _default_window(probe, model, patient=patient)
    elif needs.chosen_window:
        window = needs.chosen_window
    else:
        window = window or known_window or _default_window(probe, model, patient=patient)
        window = max(needs.ollama_context_window, window or 0)
    facts = replace(facts, context_window=window and min(window, most or window), server="ollama")
    remedy = _window_remedy(probe.url, model, needs.window_to_set(most), by_variable=not in_modelfile)
    return Served(facts, most, remedy, _TOOLS_REMEDY)


def _default_window(probe: Probe, model: str, *, patient: bool) -> int | None:
    """Load the model with no options, which also replaces a copy that another client loaded with its own num_ctx."""
    timeout = probe.load_timeout if patient else probe.http.timeout / 2
    try:
        loaded = probe.send("POST", "/api/chat", json={"model": model, "messages": []}, timeout=timeout)
    except Unreachable:
        if patient:
            raise
        return None
    if loaded.status != 200:
        return None
    running = objects_at(probe.send("GET", "/api/ps").json(), "models")
    names = (model.lower(), f"{model.lower()}:latest")
    # A copy of a model shares its runner, which is listed under the name that loaded it.
    ours = [each for each in running if str(value_at(each, "name")).lower() in names] or running[: len(running) == 1]
    return count_at(ours[0], "context_length") if ours else None


def _window_remedy(url: str, model: str, window: int, *, by_variable: bool) -> str:
    body: dict[str, Any] = {"model": model, "from": model, "parameters": {"num_ctx": window}}
    command = shlex.join(["curl", f"{url}/api/create", "-d", json.dumps(body, separators=(",", ":"))])
    restart = f"\nOr restart Ollama with a larger default:\n`OLLAMA_CONTEXT_LENGTH={window} ollama serve`"
    return f"Save a larger window in the model:\n`{command}`" + (restart if by_variable else "")
