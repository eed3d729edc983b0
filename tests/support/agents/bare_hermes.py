"""Hermes with no Portside, set up as its own docs say: a provider, a model, a key and a Telegram bot."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import yaml
from aiohttp import web

from portside.agents.hermes import AGENT, runtime
from tests.support.harness.user import CACHE
from tests.support.harness.world import OWNER
from tests.support.standins.service import Service, wait_for

PROVIDERS = {"openai": "openai-api", "ollama": "custom"}
# Hermes puts its own folder first on the path, so certifi is imported before it.
_START = "import certifi, sys; del sys.argv[0]; from hermes_cli.main import main; main()"


class ModelsDev(Service):
    """https://models.dev/api.json, which says of one model what its provider does."""

    hosts = ("models.dev",)

    def __init__(self, case, model):
        super().__init__()
        entry = {
            **{"id": case.model, "name": case.model, "attachment": True, "reasoning": True, "tool_call": True},
            "modalities": {"input": ["text", "image"], "output": ["text"]},
            "limit": {"context": model.context_window, "output": model.max_output},
            "cost": {"input": 3, "output": 15},
        }
        name = {"gemini": "google"}.get(case.provider, case.provider)
        self.catalogue = {name: {"id": name, "name": name, "env": [case.variable], "models": {case.model: entry}}}

    async def handle(self, request):
        return web.json_response(self.catalogue) if request.path == "/api.json" else web.Response(status=404)


def build_command():
    """Return what stands for `hermes`, on the Python that its libraries were installed for."""
    return [runtime.find_interpreter(CACHE).executable, "-SBc", _START, "hermes"]


def variables_for(folder, internet, channels=("telegram",)):
    """Return the variables with which the installed Hermes runs outside a sandbox, and reaches the stand-ins."""
    core, *extras = AGENT.get_mounts(CACHE, runtime.PINNED_VERSION, channels).values()
    packages = next(core.glob("venv/lib/*/site-packages"))
    # The installed certifi points into the sandbox, so a copy comes first.
    shutil.copytree(packages / "certifi", folder / "libraries/certifi", ignore=shutil.ignore_patterns("*.pem"))
    bundle = folder / "libraries/certifi/cacert.pem"
    # Hermes refuses a bundle that is as small as one certificate.
    bundle.write_text(internet.ca_file.read_text() * 4)
    return {
        "PYTHONPATH": ":".join(map(str, [folder / "libraries", packages, *extras])),
        "HTTPS_PROXY": internet.proxy_url,
        "HERMES_BUNDLED_LOCALES": str(core / "venv/locales"),
        "NO_PROXY": "127.0.0.1",
        **dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(bundle)),
    }


@contextmanager
def running(world, folder, case, stand_in, url):
    home = folder / ".hermes"
    home.mkdir(parents=True)
    model = {"provider": PROVIDERS.get(case.provider, case.provider), "default": case.model}
    (home / "config.yaml").write_text(yaml.safe_dump({"model": model | ({"base_url": f"{url}/v1"} if url else {})}))
    variables = {"TELEGRAM_BOT_TOKEN": world.bot.token, "TELEGRAM_ALLOWED_USERS": OWNER, "TELEGRAM_HOME_CHANNEL": OWNER}
    variables |= {case.variable: stand_in.key} if stand_in.key else {}
    (home / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))

    world.internet.mount(ModelsDev(case, stand_in))
    environment = {
        "HOME": str(folder),
        "PATH": "/usr/bin:/bin",
        **variables_for(folder, world.internet),
        # It must not install into the shared cache, or dial Telegram's real addresses.
        "HERMES_DISABLE_LAZY_INSTALLS": "1",
        "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "true",
    }
    log, state = folder / "gateway.log", home / "gateway_state.json"
    with log.open("w") as output:
        command = [*build_command(), "gateway", "run"]
        process = subprocess.Popen(command, env=environment, cwd=folder, stdout=output, stderr=output)
    try:
        wait_for(
            lambda: state.exists() and json.loads(state.read_text())["gateway_state"] == "running", 90, log.read_text
        )
        yield
    finally:
        process.kill()
        process.wait()
