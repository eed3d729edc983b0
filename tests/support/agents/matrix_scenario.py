"""A Matrix bot, its owner and a stranger, in the same way on either real agent."""

from tests.support.standins.service import wait_for

ENCRYPTION_NOTICE = "I cannot read this room, because it is encrypted. Invite me to a new room with encryption off."


class MatrixScene:
    """Make it before the agent starts, which then finds invites waiting."""

    def __init__(self, world, synapse, reports_missing_keys):
        self.world = world
        self.notices = [ENCRYPTION_NOTICE] if reports_missing_keys else []
        self.bot, self.owner, self.stranger = map(synapse.register, ("bot", "owner", "stranger"))
        world.canaries.append(self.bot.token)
        self.chat = self.owner.invite(self.bot)
        self.early_stranger_room, self.known_stranger_room = (
            self.stranger.invite(self.bot),
            self.stranger.invite(self.bot),
        )
        self.bot.join(self.known_stranger_room)
        self.sealed = self.owner.invite(self.bot, encrypted=True)
        self.answers = self.bot.variables | {"MATRIX_ALLOWED_USERS": self.owner.id}

    def assert_owner_alone_is_answered(self):
        bot, owner, stranger, chat, known_stranger_room = (
            self.bot,
            self.owner,
            self.stranger,
            self.chat,
            self.known_stranger_room,
        )
        late_stranger_room, group, sealed = (
            stranger.invite(bot),
            owner.invite(bot, stranger),
            self.sealed,
        )
        sealed_group = owner.invite(bot, stranger, encrypted=True)
        stranger.join(group)
        stranger.join(sealed_group)
        for room in (chat, group, sealed, sealed_group):
            bot.await_room(room)
        stranger.say(known_stranger_room, "say: let me in")
        stranger.say(group, "say: let me in here", mention=bot)
        stranger.say_encrypted(sealed_group)
        owner.say_encrypted(sealed)
        wait_for(lambda: owner.heard(sealed, bot) == self.notices, 30, "the notice in the encrypted room")
        owner.say_encrypted(sealed)
        stranger.say(known_stranger_room, "/runs")
        assert owner.ask(chat, bot, "/runs", expect="onboard succeeded")
        assert owner.ask(chat, bot, "say: hello", expect="echo: hello")
        assert not self.world.model.heard("let me in")
        assert owner.heard(group, bot) == stranger.heard(known_stranger_room, bot) == []
        assert (owner.heard(sealed, bot), owner.heard(sealed_group, bot)) == (self.notices, [])
        assert not {self.early_stranger_room, late_stranger_room} & bot.rooms
        assert owner.ask(group, bot, "say: all", expect="echo: all", mention=bot)

    def assert_a_new_token_takes_over(self):
        self.bot.revoke()
        self.world.canaries.append(self.bot.log_in())
        self.world.user.run("channels", "rotate", "ada", "matrix", **self.bot.variables)
        self.owner.say_encrypted(self.sealed)
        assert self.owner.ask(self.chat, self.bot, "say: again", expect="echo: again", timeout=30)
        assert self.owner.heard(self.sealed, self.bot) == self.notices
