"""OpenClaw with no sandbox and no egress proxy: the config and variables of `ada`, and a bot of its own."""

import json
import subprocess

from portside.agents.openclaw import runtime
from portside.spec import HOME, PROXY_URL, SETTINGS
from tests.harness.user import CACHE


class BareOpenClaw:
    def __init__(self, world):
        self.bot = world.new_bot()
        self._home = world.user.folder / f"bare-{self.bot.id}"
        self._home.mkdir()
        self._places = {
            **runtime.mounts(CACHE, runtime.PINNED),
            HOME: self._home,
            SETTINGS: self._home,
            PROXY_URL: world.internet.proxy_url,
        }
        config = json.loads(self._outside(world.user.inside("ada", 'cat "$OPENCLAW_CONFIG_PATH"')))
        config["channels"]["telegram"]["botToken"] = self.bot.token
        config["models"]["providers"]["portside"]["apiKey"] = world.model.key
        (self._home / "openclaw.json").write_text(json.dumps(config))
        for name in ("ca.pem", "ca-bundle.pem"):
            (self._home / name).write_bytes(world.internet.ca_file.read_bytes())
        variables = self._outside(world.user.inside("ada", "env")).splitlines()
        self._environment = dict(line.split("=", 1) for line in variables) | {"TMPDIR": str(self._home)}

    def __enter__(self):
        self._start()
        return self

    def __exit__(self, *_):
        self._stop()

    def restart(self):
        self._stop()
        self._start()

    def _start(self):
        command = [self._outside(runtime.NODE), self._outside(runtime.ENTRY), "gateway"]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._process = subprocess.Popen(command, env=self._environment, cwd=self._home, **quiet)

    def _stop(self):
        self._process.terminate()
        try:
            self._process.wait(60)
        finally:
            self._process.kill()

    def _outside(self, text):
        for inside, outside in self._places.items():
            text = text.replace(inside, str(outside))
        return text
