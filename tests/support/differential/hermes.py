"""A rich install of Hermes. A home takes one bot for each platform, so the second is on Slack."""

import json
import shutil

import yaml

from tests.support.agents.bare_hermes import build_command, variables_for
from tests.support.differential.install import (
    FALLBACK,
    FALLBACK_URL,
    FAMILY,
    MCP_URL,
    MEMBER,
    MEMORY,
    OLD_WORDS,
    PERSONA,
    PRIMARY,
    REMINDER,
    Install,
)
from tests.support.harness.talk import read_replies
from tests.support.harness.world import OWNER
from tests.support.standins.slack import Slack

CONFIG = {
    "model": {"provider": "anthropic", "default": PRIMARY},
    "providers": {"lab": {"base_url": FALLBACK_URL, "key_env": "LAB_KEY"}},
    "fallback_providers": [{"provider": "lab", "model": FALLBACK}],
    "telegram": {"require_mention": True, "allowed_chats": [FAMILY], "group_allow_from": [MEMBER]},
    "mcp_servers": {"notes": {"url": MCP_URL, "headers": {"Authorization": "Bearer ${NOTES_KEY}"}}},
    "security": {"tirith_enabled": False},
}


class HermesInstall(Install):
    name = "hermes"
    colleague, outsider = "U0COLLEAGUE", "U0OUTSIDER"
    second_model = PRIMARY

    def __init__(self, world):
        app = world.internet.mount(Slack()).new_app()
        world.canaries += [app.bot_token, app.app_token]
        super().__init__(world, app)

    def create(self):
        """Hermes itself writes the conversation and the reminder."""
        bot, app = self.bots.values()
        variables = {
            "ANTHROPIC_API_KEY": self.providers[PRIMARY].key,
            "LAB_KEY": self.providers[FALLBACK].key,
            "NOTES_KEY": self.notes.key,
            "TELEGRAM_BOT_TOKEN": bot.token,
            "TELEGRAM_ALLOWED_USERS": OWNER,
            "TELEGRAM_HOME_CHANNEL": OWNER,
            "SLACK_BOT_TOKEN": app.bot_token,
            "SLACK_APP_TOKEN": app.app_token,
            "SLACK_ALLOWED_USERS": self.colleague,
        }
        (self.folder / "memories").mkdir(parents=True)
        (self.folder / "memories/MEMORY.md").write_text(MEMORY)
        (self.folder / "SOUL.md").write_text(PERSONA)
        (self.folder / "config.yaml").write_text(yaml.safe_dump(CONFIG))
        (self.folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        # The sixth field is seconds, so the reminder is due whenever Hermes looks.
        job = {"action": "create", "name": "tea", "schedule": "* * * * * */5", "prompt": "PROMPT"}
        with self.run_bare(self.folder, "earlier"):
            bot.ask(OWNER, f"say: {' '.join(OLD_WORDS)}", expect="echo: ")
            read_replies()
            # The prompt is escaped, or the stand-in model would obey it now.
            call = json.dumps(job).replace("PROMPT", rf"say\u003a {REMINDER}")
            assert "next_run_at" in bot.ask(OWNER, f"tool: cronjob {call}", expect="tool said")
            read_replies()

    def copy_to(self, folder):
        shutil.copytree(self.folder, folder, symlinks=True)

    def build_command(self, folder, home):
        return [*build_command(), "gateway", "run"], {
            **variables_for(home, self.world.internet, ("telegram", "slack")),
            "HOME": str(home),
            "HERMES_HOME": str(folder),
            "PATH": "/usr/bin:/bin",
            # It must not install into the shared cache, or dial Telegram's real addresses.
            "HERMES_DISABLE_LAZY_INSTALLS": "1",
            "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "true",
        }

    def wait_connected(self):
        self.bots["first"].wait_polling()
        self.bots["second"].wait_connected()

    def format_tool_call(self, title):
        return f"tool: mcp__notes__read_note {json.dumps({'title': title})}"
