"""An agent with no sandbox and no egress proxy: the config that `onboard` would give it, a fresh home and its own bot.

`with` runs its gateway. `command` needs none.
"""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from portside import agents, channels, models
from portside.agents.hermes import runtime as hermes
from portside.agents.openclaw import runtime as openclaw
from portside.net.proxy_settings import read_system_cas
from portside.spec import HOME, PROXY_URL, SETTINGS_DIR, VIEW_DIR, AgentInputs, ChannelInputs, ModelInputs
from tests.support.harness.user import CACHE
from tests.support.harness.world import OWNER

PATIENCE = 300


class _Bare:
    agent_id: str
    gateway: tuple[str, ...]

    def __init__(self, world):
        self.bot = world.new_bot()
        self._folder = world.user.folder / f"bare-{self.bot.id}"
        self.home, self._settings, scratch = (self._folder / name for name in ("home", "settings", "tmp"))
        for folder in (self.home, self._settings, scratch):
            folder.mkdir(parents=True)
        launch = self._launch(world)
        self._places = {**launch.mounts, HOME: self.home, SETTINGS_DIR: self._settings, VIEW_DIR: self._folder}
        self._places[PROXY_URL] = world.internet.proxy_url
        for name, text in launch.settings.items():
            (self._settings / name).parent.mkdir(parents=True, exist_ok=True)
            (self._settings / name).write_text(self._outside(text))
        # Hermes takes a bundle of one certificate for a damaged one.
        self._bundle = self._settings / "ca-bundle.pem"
        self._bundle.write_text(read_system_cas() + world.internet.ca_file.read_text())
        self._environment = {
            **{name: self._outside(value) for name, value in launch.environment.items()},
            **dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), world.internet.proxy_url),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1"),
            **dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(self._bundle)),
            "NODE_EXTRA_CA_CERTS": str(world.internet.ca_file),
            "DO_NOT_TRACK": "1",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TMPDIR": str(scratch),
        }
        self._program = self._install(launch)
        self._environment["PATH"] = f"{Path(self._program[0]).parent}:/usr/local/bin:/usr/bin:/bin"

    def _launch(self, world):
        agent, provider = agents.get(self.agent_id), models.get_provider("openai")
        model = ModelInputs(provider.id, provider.api, provider.url, "gpt-5-mini", world.model.key)
        telegram = channels.get_manifest("telegram").with_defaults(
            {"botToken": self.bot.token, "allowedIds": str(OWNER)}
        )
        values = {"telegram": ChannelInputs(telegram, credential_version="1")}
        token = os.urandom(32).hex()
        return agent.render(
            AgentInputs("bare", agent.pinned_version, CACHE, model, values, self._overrides(), "UTC", token)
        )

    def _overrides(self):
        return {}

    def _install(self, launch):
        """Return the words that run its CLI."""
        raise NotImplementedError

    def __enter__(self):
        self._start()
        return self

    def __exit__(self, *_):
        self._stop()

    def restart(self):
        self._stop()
        self._start()

    def command(self, *words):
        """Run the agent's own CLI to its end."""
        return subprocess.run(
            [*self._program, *words],
            env=self._environment,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def _start(self):
        with (self._folder / "gateway.log").open("a") as log:
            self._process = subprocess.Popen(
                [*self._program, *self.gateway],
                env=self._environment,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _stop(self):
        self._process.terminate()
        try:
            self._process.wait(60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _outside(self, text):
        for inside, outside in self._places.items():
            text = text.replace(inside, str(outside))
        return text


class BareOpenClaw(_Bare):
    agent_id = "openclaw"
    gateway = ("gateway",)

    def _overrides(self):
        """It would log to the machine's own /tmp."""
        return {"logging": {"file": str(self._folder / "tmp/openclaw.log")}}

    def _install(self, launch):
        # Nothing here would keep it from writing to the install's compile cache.
        self._environment["NODE_COMPILE_CACHE"] = str(self.home / ".cache/node")
        return [self._outside(openclaw.NODE), self._outside(openclaw.ENTRY)]


class BareHermes(_Bare):
    """It has Telegram discard waiting messages when it starts, so write to it after `bot.wait_polling()`."""

    agent_id = "hermes"
    gateway = ("gateway", "run")

    def _install(self, launch):
        """A virtual environment over the cache's packages, whose own works only in a sandbox."""
        folder = self._folder / "venv"
        python = hermes.find_interpreter(CACHE)
        subprocess.run([python.executable, "-m", "venv", "--without-pip", folder], check=True)
        packages = folder / "lib" / python.name / "site-packages"
        cached, *extras = (Path(place) for place in launch.mounts.values())
        core = cached / "venv" / packages.relative_to(folder)
        (packages / "hermes.pth").write_text("".join(f"{place}\n" for place in (core, *extras)))
        for data in ("locales", "optional-mcps"):
            (folder / data).symlink_to(cached / "venv" / data)
        shutil.copytree(core / "certifi", packages / "certifi", ignore=shutil.ignore_patterns("cacert.pem"))
        (packages / "certifi/cacert.pem").symlink_to(self._bundle)
        script = folder / "bin/hermes"
        # This certifi comes first, since Hermes moves its own folder to the head of the path.
        script.write_text(f"#!{folder}/bin/python -B\nimport certifi, hermes_cli.main\nexit(hermes_cli.main.main())\n")
        script.chmod(0o755)
        # Without Portside, its config is in its home.
        shutil.move(self._environment.pop("HERMES_MANAGED_DIR"), self._environment["HERMES_HOME"])
        home = Path(self._environment["HERMES_HOME"])
        (home / "rendered.yaml").replace(home / "config.yaml")
        (home / "workspace").mkdir()
        return [str(script)]


BARE = {each.agent_id: each for each in (BareOpenClaw, BareHermes)}


def first_reply(bot):
    bot.wait_polling(PATIENCE)
    bot.ask(OWNER, "say: ready", expect="echo: ready", timeout=PATIENCE)
