"""Asks llama.cpp, vLLM and LM Studio how they run a model."""

import shlex
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from portside.models.fit import Needs, Served, Unfit
from portside.models.listing import count_at, flag_at, objects_at, read_facts, value_at
from portside.models.probe import Probe
from portside.net import Reply
from portside.plan.model import ModelFacts


def inspect(probe: Probe, model: str, needs: Needs, *, may_load: bool) -> Served | None:
    """Return None for a server that is none of the three. Each signs the entries of its list."""
    owners = [entry.get("owned_by") for entry in probe.entries.values()]
    if "llamacpp" in owners:
        return _inspect_llama_cpp(probe, model, needs)
    if "vllm" in owners:
        return _inspect_vllm(probe, model, needs)
    # LM Studio lists only loaded models there, unless it may load them on demand.
    if "organization_owner" in owners or (not owners and not probe.is_azure):
        return _inspect_lm_studio(probe.at_root(), model, needs, may_load=may_load)
    return None


def _inspect_llama_cpp(probe: Probe, model: str, needs: Needs) -> Served:
    # A server with one model answers to any name.
    entry = probe.entry(model) or next(iter(probe.entries.values()))
    props = probe.at_root().send("GET", "/props", params={"model": model}, timeout=probe.load_timeout).json()
    facts = ModelFacts(
        context_window=count_at(props, "default_generation_settings.n_ctx") or count_at(entry, "meta.n_ctx"),
        images=flag_at(props, "modalities.vision"),
        reasoning=flag_at(props, "chat_template_caps.supports_preserve_reasoning") or None,
        tools=flag_at(props, "chat_template_caps.supports_tools"),
        server="llama.cpp",
    )
    most = count_at(entry, "meta.n_ctx_train")
    port = _port_option(probe)
    start = f"llama-server -m {shlex.quote(str(props.get('model_path') or 'MODEL.gguf'))}"
    return Served(
        facts,
        most,
        f"Restart it, keeping your other options:\n`{start} -c {needs.window_to_set(most)} -np 1{port}`",
        "Serve a model whose chat template has tools, or give it one:\n"
        f"`{start} --jinja --chat-template-file FILE{port}`",
    )


def _inspect_vllm(probe: Probe, model: str, needs: Needs) -> Served:
    entry = probe.entry(model)
    start = f"vllm serve {shlex.quote(str(entry.get('root') or model))}"
    restart, port = "Restart it, keeping your other options", _port_option(probe)
    return Served(
        replace(read_facts(entry), server="vllm"),
        None,
        f"{restart}:\n`{start} --max-model-len {needs.window_to_set(None)}{port}`",
        f"{restart}, and name the model's own parser:\n"
        f"`{start} --enable-auto-tool-choice --tool-call-parser PARSER{port}`",
    )


def _port_option(probe: Probe) -> str:
    port = urlsplit(probe.url).port
    return f" --port {port}" if port else ""


def _inspect_lm_studio(root: Probe, model: str, needs: Needs, *, may_load: bool) -> Served | None:
    listed = [each for each in objects_at(root.send("GET", "/api/v1/models").json(), "models") if "key" in each]
    if not listed:
        return None
    entry = next((each for each in listed if each["key"] == model or _instance_of(each, model)), None)
    if entry is None:
        raise Unfit("not-pulled", f"LM Studio does not have {model}.", f"Download it:\n`lms get {shlex.quote(model)}`")
    most, instance = count_at(entry, "max_context_length"), _instance_of(entry, model)
    window, wanted = count_at(instance, "config.context_length"), needs.window_to_set(most)
    key = shlex.quote(str(entry["key"]))
    remedy = f"Load it with a larger window:\n`lms unload {key}; lms load {key} --context-length {wanted}`"
    if wanted < needs.least_window:
        window = window or most
    elif may_load and entry["key"] == model and (window is None or window < needs.least_window):
        if instance:
            root.send("POST", "/api/v1/models/unload", json={"instance_id": instance["id"]})
        reply = _load(root, model, wanted)
        if reply.status != 200:
            if window:
                # Other programs may be using the model, so it goes back as it was.
                _load(root, model, window)
            message = f"LM Studio could not load {model} with a context window of {wanted:,} tokens."
            raise Unfit("context-too-small", message, f"Free some memory. {remedy}")
        window = count_at(reply.json(), "load_config.context_length") or wanted
    facts = ModelFacts(
        context_window=window,
        images=flag_at(entry, "capabilities.vision"),
        reasoning=bool(value_at(entry, "capabilities.reasoning")),
        # LM Studio offers tools to a model that was not trained for them too.
        tools=flag_at(entry, "capabilities.trained_for_tool_use") or None,
        server="lmstudio",
    )
    return Served(facts, most, remedy)


def _load(root: Probe, model: str, window: int) -> Reply:
    order = {"model": model, "context_length": window, "echo_load_config": True}
    return root.send("POST", "/api/v1/models/load", json=order, timeout=root.load_timeout)


def _instance_of(entry: dict[str, Any], model: str) -> dict[str, Any] | None:
    return next((each for each in objects_at(entry, "loaded_instances") if each.get("id") == model), None)
