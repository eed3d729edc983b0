"""Asks llama.cpp, vLLM and LM Studio how they run a model."""

import shlex
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from portside.domain.model import ModelFacts
from portside.models.fit import ModelNeeds, ServedModel, UnfitModel
from portside.models.listing import get_count, get_flag, read_facts
from portside.models.probe import ModelProbe
from portside.net.client import Reply
from portside.parsing.json_fields import get_objects, get_value

_RESTART = "Restart it, keeping your other options"


def inspect_model(probe: ModelProbe, model: str, needs: ModelNeeds, *, may_load: bool) -> ServedModel | None:
    """Recognize the server by `owned_by` in its list, and inspect the model. Return None for any other server."""
    owners = [entry.get("owned_by") for entry in probe.entries.values()]
    if "llamacpp" in owners:
        return _inspect_llama_cpp(probe, model, needs)
    if "vllm" in owners:
        return _inspect_vllm(probe, model, needs)
    # LM Studio lists only loaded models there, unless it may load them on demand.
    if "organization_owner" in owners or (not owners and not probe.is_azure):
        return _inspect_lm_studio(probe.with_root_url(), model, needs, may_load=may_load)
    return None


def _inspect_llama_cpp(probe: ModelProbe, model: str, needs: ModelNeeds) -> ServedModel:
    # A server with one model answers to any name.
    entry = probe.get_entry(model) or next(iter(probe.entries.values()))
    props = probe.with_root_url().send("GET", "/props", params={"model": model}, timeout=probe.load_timeout).json()
    facts = ModelFacts(
        context_window=get_count(props, "default_generation_settings.n_ctx") or get_count(entry, "meta.n_ctx"),
        images=get_flag(props, "modalities.vision"),
        reasoning=get_flag(props, "chat_template_caps.supports_preserve_reasoning") or None,
        tools=get_flag(props, "chat_template_caps.supports_tools"),
        server="llama.cpp",
    )
    max_window = get_count(entry, "meta.n_ctx_train")
    start = f"llama-server -m {shlex.quote(str(props.get('model_path') or 'MODEL.gguf'))}"
    window, port = needs.choose_window(max_window), _format_port(probe)
    tools = f"{start} --jinja --chat-template-file FILE{port}"
    tools_remedy = f"Serve a model whose chat template has tools, or give it one:\n`{tools}`"
    return ServedModel(facts, max_window, f"{_RESTART}:\n`{start} -c {window} -np 1{port}`", tools_remedy)


def _inspect_vllm(probe: ModelProbe, model: str, needs: ModelNeeds) -> ServedModel:
    entry = probe.get_entry(model)
    start = f"vllm serve {shlex.quote(str(entry.get('root') or model))}"
    facts, port = replace(read_facts(entry), server="vllm"), _format_port(probe)
    window_remedy = f"{_RESTART}:\n`{start} --max-model-len {needs.choose_window(None)}{port}`"
    tools = f"{start} --enable-auto-tool-choice --tool-call-parser PARSER{port}"
    return ServedModel(facts, None, window_remedy, f"{_RESTART}, and name the model's own parser:\n`{tools}`")


def _format_port(probe: ModelProbe) -> str:
    return f" --port {port}" if (port := urlsplit(probe.url).port) else ""


def _inspect_lm_studio(root: ModelProbe, model: str, needs: ModelNeeds, *, may_load: bool) -> ServedModel | None:
    listed = [each for each in get_objects(root.send("GET", "/api/v1/models").json(), "models") if "key" in each]
    if not listed:
        return None
    entry = next((each for each in listed if each["key"] == model or _find_instance(each, model)), None)
    if entry is None:
        remedy = f"Download it:\n`lms get {shlex.quote(model)}`"
        raise UnfitModel("not-pulled", f"LM Studio does not have {model}.", remedy)
    max_window, instance = get_count(entry, "max_context_length"), _find_instance(entry, model)
    window, wanted = get_count(instance, "config.context_length"), needs.choose_window(max_window)
    key = shlex.quote(str(entry["key"]))
    remedy = f"Load it with a larger window:\n`lms unload {key}; lms load {key} --context-length {wanted}`"
    if wanted < needs.required_window:
        window = window or max_window
    elif may_load and entry["key"] == model and (window is None or window < needs.required_window):
        if instance:
            root.send("POST", "/api/v1/models/unload", json={"instance_id": instance["id"]})
        reply = _load(root, model, wanted)
        if reply.status != 200:
            if window:
                # Restore the old window, since other programs may be using the model.
                _load(root, model, window)
            message = f"LM Studio could not load {model} with a context window of {wanted:,} tokens."
            raise UnfitModel("context-too-small", message, f"Free some memory. {remedy}")
        window = get_count(reply.json(), "load_config.context_length") or wanted
    facts = ModelFacts(
        context_window=window,
        images=get_flag(entry, "capabilities.vision"),
        reasoning=bool(get_value(entry, "capabilities", "reasoning")),
        # LM Studio offers tools to a model that was not trained for them too.
        tools=get_flag(entry, "capabilities.trained_for_tool_use") or None,
        server="lmstudio",
    )
    return ServedModel(facts, max_window, remedy)


def _load(root: ModelProbe, model: str, window: int) -> Reply:
    body = {"model": model, "context_length": window, "echo_load_config": True}
    return root.send("POST", "/api/v1/models/load", json=body, timeout=root.load_timeout)


def _find_instance(entry: dict[str, Any], model: str) -> dict[str, Any] | None:
    return next((each for each in get_objects(entry, "loaded_instances") if each.get("id") == model), None)
