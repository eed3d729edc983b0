"""Servers that speak OpenAI's API and differ from it: llama.cpp, vLLM, LM Studio, Azure and a host like Together."""

import re

from aiohttp import web

from tests.support.standins.model import Model, openai
from tests.support.standins.model.wire import Refusal, document

MODEL = "qwen3-8b"


class Compatible(Model):
    """A subclass answers its own paths in `own`, which returns None for those that are as OpenAI's."""

    def __init__(self, context_window=4096, key=None, hosts=()):
        super().__init__(key=key, models=(MODEL,), hosts=hosts)
        self.context_window = context_window

    async def handle(self, request):
        try:
            response = await self.own(request)
        except Refusal as refusal:
            return web.json_response(refusal.body, status=refusal.status)
        return await super().handle(request) if response is None else response

    async def own(self, request):
        raise NotImplementedError


def _listing(**fields):
    return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model", **fields}]})


class LlamaCpp(Compatible):
    async def own(self, request):
        if request.path == "/v1/models":
            return _listing(owned_by="llamacpp", meta={"n_ctx": self.context_window, "n_ctx_train": 131072})
        if request.path == "/props":
            props = {
                "default_generation_settings": {"n_ctx": self.context_window},
                "model_path": f"/models/{MODEL}.gguf",
                "modalities": {"vision": self.vision, "audio": False},
                "chat_template_caps": {"supports_tools": self.calls_tools},
            }
            return web.json_response(props)
        return None


class Vllm(Compatible):
    async def own(self, request):
        if request.path == "/v1/models":
            return _listing(owned_by="vllm", root="Qwen/Qwen3-8B", max_model_len=self.context_window)
        if request.method == "POST" and (await document(request)).get("tools") and not self.calls_tools:
            raise openai.error(
                400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
            )
        return None


class LmStudio(Compatible):
    """`context_window` is that of the loaded model, or None while it is not loaded."""

    fits_in_memory = 131072

    async def own(self, request):
        if request.path == "/v1/models":
            return _listing(owned_by="organization_owner")
        if request.path == "/api/v1/models":
            loaded = [{"id": MODEL, "config": {"context_length": self.context_window}}] * bool(self.context_window)
            able = {"vision": self.vision, "trained_for_tool_use": self.calls_tools}
            entry = {"type": "llm", "key": MODEL, "max_context_length": 131072, "capabilities": able}
            return web.json_response({"models": [entry | {"loaded_instances": loaded}]})
        if request.path == "/api/v1/models/unload":
            self.context_window = None
            return web.json_response({"instance_id": (await document(request))["instance_id"]})
        if request.path == "/api/v1/models/load":
            return self._load((await document(request)).get("context_length", 4096))
        if not request.path.startswith("/v1/"):
            return web.json_response({"error": f"Unexpected endpoint or method. ({request.method} {request.path})"})
        return None

    def _load(self, window):
        if window > self.fits_in_memory:
            raise Refusal(500, {"error": {"type": "model_load_failed", "message": "Insufficient system resources."}})
        # A second load makes another instance, and the model's own name still means the first.
        instance = f"{MODEL}:2" if self.context_window else MODEL
        self.context_window = self.context_window or window
        return web.json_response({"instance_id": instance, "load_config": {"context_length": window}})


class BareArray(Compatible):
    async def own(self, request):
        if request.path == "/v1/models":
            return web.json_response([{"id": MODEL, "type": "chat", "context_length": self.context_window}])
        return None


class Azure(Compatible):
    """One deployment, `prod`, of a reasoning model."""

    HOST = "contoso.openai.azure.com"
    SERVED = "gpt-5-mini-2025-08-07"

    def __init__(self, key):
        super().__init__(key=key, hosts=(self.HOST,))
        self.max_output = 32768

    async def own(self, request):
        if request.headers.get("api-key") != self.key or "Authorization" in request.headers:
            raise openai.error(401, "Access denied due to invalid subscription key or wrong API endpoint.", "401")
        found = re.fullmatch(r"/openai/(?:deployments/([^/]+)|v1)/chat/completions", request.path)
        if not found or (found[1] and "api-version" not in request.query):
            raise openai.error(404, "Resource not found", "404")
        body = await document(request)
        if (found[1] or body["model"]) != "prod":
            raise openai.error(404, "The API deployment for this resource does not exist.", "DeploymentNotFound")
        if "max_tokens" in body:
            message = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
            raise openai.error(400, f"Unsupported parameter: {message}", "unsupported_parameter")
        if (asked := body.get("max_completion_tokens", 0)) > self.max_output:
            most = f"This model supports at most {self.max_output} completion tokens, whereas you provided {asked}."
            raise openai.error(400, f"max_tokens is too large: {asked}. {most}", "invalid_value")
        return await openai.chat(self, request, body | {"model": self.SERVED})
