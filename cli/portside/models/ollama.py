"""Asks Ollama how it will run a model."""

import json
import re
import shlex
from dataclasses import replace

from portside.domain.model import ModelFacts
from portside.errors import Unreachable
from portside.models.fit import ModelNeeds, ServedModel, UnfitModel
from portside.models.listing import get_count, has_item, to_count
from portside.models.probe import ModelProbe
from portside.parsing.json_fields import get_dict, get_objects

_TOOLS_REMEDY = "Pull a model that can, and choose it with --model: `ollama pull qwen3`"


def is_ollama(probe: ModelProbe) -> bool:
    """Return True if the server is Ollama. Other servers copy parts of its API, so a version alone is no proof."""
    owners = [entry.get("owned_by") for entry in probe.entries.values()]
    root = probe.with_root_url()
    claims = "library" in owners or root.send("GET", "/").body.strip() == b"Ollama is running"
    return claims and "version" in root.send("GET", "/api/version").json()


def inspect_model(
    probe: ModelProbe, model: str, needs: ModelNeeds, known_window: int | None, *, may_load: bool
) -> ServedModel:
    """Ask Ollama about the model. Without `may_load`, the window of a model that is slow to load stays unknown.

    `known_window` is from an earlier inspection. It saves a second load for an agent that sets num_ctx.
    """
    reply = probe.send("POST", "/api/show", json={"model": model})
    shown = reply.json()
    if reply.status == 404 and "error" in shown and not probe.is_hosted:
        raise UnfitModel("not-pulled", f"Ollama does not have {model}.", f"Pull it: `ollama pull {shlex.quote(model)}`")
    info = get_dict(shown, "model_info")
    max_window = to_count(info.get(f"{info.get('general.architecture')}.context_length"))
    facts = ModelFacts(
        context_window=max_window,
        images=has_item(shown, "capabilities", "vision"),
        reasoning=has_item(shown, "capabilities", "thinking"),
        tools=has_item(shown, "capabilities", "tools"),
    )
    if probe.is_hosted or shown.get("remote_host") or model.endswith((":cloud", "-cloud")):
        # A cloud model always runs with its whole window, and takes no num_ctx.
        return ServedModel(facts)
    in_modelfile = re.search(r"^num_ctx\s+(\d{1,9})", str(shown.get("parameters")), re.MULTILINE)
    window = int(in_modelfile[1]) if in_modelfile else None
    if not needs.ollama_context_window:
        window = window or _find_window(probe, model, may_load=may_load)
    elif needs.chosen_window:
        window = needs.chosen_window
    else:
        window = window or known_window or _find_window(probe, model, may_load=may_load)
        window = max(needs.ollama_context_window, window or 0)
    facts = replace(facts, context_window=window and min(window, max_window or window), server="ollama")
    remedy = _format_remedy(probe.url, model, needs.choose_window(max_window), by_variable=not in_modelfile)
    return ServedModel(facts, max_window, remedy, _TOOLS_REMEDY)


def _find_window(probe: ModelProbe, model: str, *, may_load: bool) -> int | None:
    """Load the model with no options, which also replaces a copy that another client loaded with its own num_ctx."""
    timeout = probe.load_timeout if may_load else probe.http.timeout / 2
    try:
        loaded = probe.send("POST", "/api/chat", json={"model": model, "messages": []}, timeout=timeout)
    except Unreachable:
        if may_load:
            raise
        return None
    if loaded.status != 200:
        return None
    running = get_objects(probe.send("GET", "/api/ps").json(), "models")
    names = (model.lower(), f"{model.lower()}:latest")
    # A copy of a model shares its runner, which is listed under the name that loaded it.
    matches = [entry for entry in running if str(entry.get("name")).lower() in names] or running[: len(running) == 1]
    return get_count(matches[0], "context_length") if matches else None


def _format_remedy(url: str, model: str, window: int, *, by_variable: bool) -> str:
    body = {"model": model, "from": model, "parameters": {"num_ctx": window}}
    command = shlex.join(["curl", f"{url}/api/create", "-d", json.dumps(body, separators=(",", ":"))])
    restart = f"\nOr restart Ollama with a larger default:\n`OLLAMA_CONTEXT_LENGTH={window} ollama serve`"
    return f"Save a larger window in the model:\n`{command}`" + (restart if by_variable else "")
