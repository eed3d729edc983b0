"""A real Synapse on loopback, and people with accounts on it."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from portside.agents.cache import AgentCache
from tests.support.harness.user import CACHE
from tests.support.standins.service import random_text, wait_for

PINS = Path(__file__).with_name("synapse.txt")
FOLDER = CACHE / f"synapse-{hashlib.sha256(PINS.read_bytes()).hexdigest()[:8]}-{sys.implementation.cache_tag}"
UNLIMITED = {"per_second": 1000, "burst_count": 1000}
ENCRYPTION = {"type": "m.room.encryption", "state_key": "", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}


def install():
    cache = AgentCache(CACHE)
    wanted = ["--compile-bytecode", "--no-deps", "-r", PINS]
    cache.ensure(FOLDER.name, "Synapse", lambda folder: cache.install_wheels("Synapse", wanted, folder))


class Synapse:
    def __init__(self, folder):
        self.folder = Path(folder)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        assert FOLDER.is_dir(), "Synapse is not installed: run `python -m tests.tools.prepare`"
        (self.folder / "homeserver.yaml").write_text(json.dumps(self._config()))
        with (self.folder / "synapse.log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-m", "synapse.app.homeserver", "-c", "homeserver.yaml"],
                env={"PYTHONPATH": str(FOLDER), "PATH": os.defpath},
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        try:
            wait_for(self._is_up, 90, "Synapse to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _is_up(self):
        assert self._process.poll() is None, (self.folder / "synapse.log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def _config(self):
        listener = {"port": self.port, "bind_addresses": ["127.0.0.1"], "type": "http"}
        return {
            "server_name": "localhost",
            "listeners": [listener | {"resources": [{"names": ["client"]}]}],
            "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
            "signing_key": f"ed25519 test {random_text(42)}A",
            "macaroon_secret_key": random_text(32),
            "report_stats": False,
            "trusted_key_servers": [],
            "federation_domain_whitelist": [],
            "enable_registration": True,
            "enable_registration_without_verification": True,
            "bcrypt_rounds": 4,
            **dict.fromkeys(("rc_message", "rc_registration", "rc_room_creation"), UNLIMITED),
            "rc_login": dict.fromkeys(("address", "account"), UNLIMITED),
        }

    def call(self, method, path, body=None, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        data = None if method == "GET" else json.dumps(body or {}).encode()
        request = Request(f"{self.url}/_matrix/client/v3/{path}", data, headers, method=method)
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=30) as reply:
                return json.load(reply)
        except HTTPError as error:
            with error:
                raise AssertionError(f"{method} {path}: {error.read().decode()}") from None

    def register(self, name):
        return Account(self, f"{name}-{random_text(6).lower()}")


class Account:
    def __init__(self, server, name):
        self.server, self.password = server, random_text(16)
        login = {"username": name, "password": self.password, "auth": {"type": "m.login.dummy"}}
        made = server.call("POST", "register", login)
        self.id, self.token = made["user_id"], made["access_token"]

    @property
    def variables(self):
        """What enrols this account as the bot."""
        return {"MATRIX_HOMESERVER": self.server.url, "MATRIX_ACCESS_TOKEN": self.token}

    @property
    def rooms(self):
        return set(self.call("GET", "joined_rooms")["joined_rooms"])

    @property
    def invites(self):
        # Synapse would answer the same request from its cache.
        fresh = quote(json.dumps({"presence": {"types": [random_text(8)]}}))
        return list(self.call("GET", f"sync?filter={fresh}").get("rooms", {}).get("invite", {}))

    def call(self, method, path, body=None):
        return self.server.call(method, path, body, self.token)

    def revoke(self):
        self.call("POST", "logout")

    def log_in(self):
        login = {"type": "m.login.password", "identifier": {"type": "m.id.user", "user": self.id}}
        self.token = self.server.call("POST", "login", login | {"password": self.password})["access_token"]
        return self.token

    def invite(self, *guests, encrypted=False):
        """Make a room, which with one guest is a direct chat."""
        room = {"preset": "private_chat", "invite": [guest.id for guest in guests], "is_direct": len(guests) == 1}
        return self.call("POST", "createRoom", room | {"initial_state": [ENCRYPTION] * encrypted})["room_id"]

    def join(self, room):
        self.call("POST", f"join/{room}")

    def await_room(self, room):
        wait_for(lambda: time.sleep(0.1) or room in self.rooms, 30, f"{self.id} to join")

    def say(self, room, text, mention=None):
        content = {"msgtype": "m.text", "body": text}
        if mention:
            content |= {"body": f"{mention.id} {text}", "m.mentions": {"user_ids": [mention.id]}}
        self.call("PUT", f"rooms/{room}/send/m.room.message/{random_text(12)}", content)

    def say_encrypted(self, room):
        """An event that no device has the key to."""
        content = ENCRYPTION["content"] | {key: random_text(43) for key in ("ciphertext", "session_id", "sender_key")}
        self.call("PUT", f"rooms/{room}/send/m.room.encrypted/{random_text(12)}", content)

    def heard(self, room, speaker):
        events = self.call("GET", f"rooms/{room}/messages?dir=b&limit=100")["chunk"]
        return [e["content"]["body"] for e in events if e["sender"] == speaker.id and "body" in e["content"]]

    def ask(self, room, bot, text, expect, timeout=60, **options):
        self.say(room, text, **options)
        return wait_for(
            lambda: time.sleep(0.2) or [reply for reply in self.heard(room, bot) if expect in reply],
            timeout,
            lambda: f"a reply containing {expect!r}; heard: {self.heard(room, bot)}",
        )[0]
