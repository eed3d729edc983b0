"""The stand-in services, behind a stand-in company proxy, and a user who has accounts with them."""

from tests.support.harness.user import ENGINE, User
from tests.support.standins.internet import Internet
from tests.support.standins.model import Model
from tests.support.standins.telegram import Telegram

OWNER, STRANGER = 42, 666


class World:
    def __init__(self, folder, **proxy_options):
        self.internet = Internet(folder, **proxy_options)
        self.telegram = self.internet.mount(Telegram())
        self.model = self.internet.mount(Model())
        # Whatever is added here may appear in no output.
        self.canaries = [self.model.key]
        self.bot = self.new_bot()
        self.user = User(folder, lambda: self.canaries)

    def __enter__(self):
        self.internet.__enter__()
        return self

    def __exit__(self, *details):
        self.user.close()
        self.internet.__exit__(*details)

    def new_bot(self):
        bot = self.telegram.new_bot()
        self.canaries.append(bot.token)
        return bot

    def answers(self, bot=None):
        """The variables that answer every question of onboarding."""
        return self.internet.environment | {
            "TELEGRAM_BOT_TOKEN": (bot or self.bot).token,
            "TELEGRAM_ALLOWED_IDS": str(OWNER),
            "PORTSIDE_MODEL_KEY": self.model.key,
        }

    def onboarding(self, name="ada", *flags, agent="tiny"):
        if ENGINE != "bubblewrap" and "--engine" not in flags:
            flags = (*flags, "--engine", ENGINE)
        return ["onboard", name, "--agent", agent, "--provider", "openai", "--model", "gpt-5-mini", *flags]

    def onboard(self, name="ada", *flags, agent="tiny", bot=None, code=0, **variables):
        return self.user.run(*self.onboarding(name, *flags, agent=agent), code=code, **self.answers(bot) | variables)

    def save_only(self, name="ada", **options):
        """Onboard with no network and no sandbox."""
        return self.onboard(name, "--no-verify", "--no-start", **options)
