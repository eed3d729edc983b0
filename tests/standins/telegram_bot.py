"""One Telegram bot's state, and the people's side of its chats."""

import itertools
import time
from dataclasses import dataclass

from tests.standins.service import File, on_loop, random_text, wait_for
from tests.standins.telegram_text import entities

BY_WEBHOOK = "Conflict: terminated by setWebhook request"


class Refusal(Exception):
    def __init__(self, status, description, **parameters):
        self.status, self.description, self.parameters = status, description, parameters


@dataclass
class Sent:
    chat_id: int
    text: str  # as the reader sees it
    parse_mode: str | None
    file: File | None
    raw: str  # with its markup
    message_id: int
    written: int  # the bot's clock when it was sent or last edited
    deleted: bool = False


def person(user_id):
    return {"id": user_id, "is_bot": False, "first_name": f"Person {user_id}", "username": f"person{user_id}"}


class Bot:
    def __init__(self, bot_id, username, first_update_id):
        self.id = bot_id
        self.username = username
        self.token = self._new_token()
        self.revoked = False
        self.privacy_mode = True  # so getMe's can_read_all_group_messages is False
        self.sent = []
        self.calls = []
        self.pending = []
        self.conflicts = 0
        self.allowed_updates = []
        self.commands = {}
        self.chats = {}
        self.blocked_by = set()
        self.stored = {}  # file id -> File
        self.floods = []
        self.poll = None  # the future of the waiting long poll
        self.clock = itertools.count(1)  # also numbers messages
        self._update_ids = itertools.count(first_update_id)
        self._webhook = ""

    @property
    def user(self):
        return {"id": self.id, "is_bot": True, "first_name": "Stand-in bot", "username": self.username}

    @property
    def files(self):
        """The files that people have received from the bot."""
        return [message.file for message in self.sent if message.file]

    @property
    def polling(self):
        poll = self.poll
        return poll is not None and not poll.done()

    @property
    def webhook(self):
        return self._webhook

    @webhook.setter
    def webhook(self, url):
        self._webhook = url or ""
        if url:
            on_loop(self.end_poll, Refusal(409, BY_WEBHOOK))

    def say(self, user_id, text, group=None):
        """A person writes to the bot, or in a group. In privacy mode a group passes on only commands and mentions."""
        found = entities(text)
        heard = group is None or not self.privacy_mode or text.startswith("/") or f"@{self.username}" in text
        on_loop(self._receive, user_id, group, {"text": text} | ({"entities": found} if found else {}), heard)

    def forward(self, user_id, text, author):
        origin = {"type": "user", "sender_user": person(author), "date": int(time.time())}
        on_loop(self._receive, user_id, None, {"text": text, "forward_origin": origin}, True)

    def send_file(self, user_id, name, data, caption=""):
        content = {"document": self.store(File(name, data))} | ({"caption": caption} if caption else {})
        on_loop(self._receive, user_id, None, content, True)

    def ask(self, user_id, text, expect=None, timeout=90, group=None):
        """Say something, and return the first later message or edit in that chat that contains `expect`."""
        asked = on_loop(next, self.clock)
        self.say(user_id, text, group)

        def replies():
            return [sent.text for sent in self.sent if sent.chat_id == (group or user_id) and sent.written > asked]

        return wait_for(
            lambda: [reply for reply in replies() if (expect or "") in reply],
            timeout,
            lambda: (
                f"a reply to {text!r}{f' containing {expect!r}' if expect else ''}; replies: {replies()}, "
                f"polling: {self.polling}, unconsumed updates: {len(self.pending)}, last calls: {self.calls[-5:]}"
            ),
        )[0]

    def wait_polling(self, timeout=90):
        wait_for(lambda: self.polling, timeout, lambda: f"@{self.username} to poll; last calls: {self.calls[-5:]}")

    def revoke(self):
        self.revoked = True
        on_loop(self.end_poll, Refusal(401, "Unauthorized"))

    def reissue(self):
        self.revoke()
        self.token = self._new_token()
        self.revoked = False
        return self.token

    def flood(self, times=1, retry_after=1):
        """Answer the next calls that send or edit a message with 429."""
        self.floods = [retry_after] * times

    def store(self, file):
        file_id = "BQAC" + random_text(40)
        self.stored[file_id] = file
        return {
            "file_id": file_id,
            "file_unique_id": file_id[-16:],
            "file_name": file.name,
            "file_size": len(file.data),
        }

    def end_poll(self, refusal=None):
        if self.polling:
            self.poll.set_result(refusal)

    def _new_token(self):
        return f"{self.id}:AA{random_text(12)}-{random_text(9)}_{random_text(10)}"

    def _receive(self, user_id, group, content, heard):
        sender = person(user_id)
        if group is None:
            chat = {
                "id": user_id,
                "type": "private",
                "first_name": sender["first_name"],
                "username": sender["username"],
            }
        else:
            chat = {"id": group, "type": "supergroup", "title": f"Group {abs(group)}"}
        self.chats[chat["id"]] = chat
        if heard and (not self.allowed_updates or "message" in self.allowed_updates):
            message = {
                "message_id": next(self.clock),
                "from": sender,
                "chat": chat,
                "date": int(time.time()),
                **content,
            }
            self.pending.append({"update_id": next(self._update_ids), "message": message})
            self.end_poll()
