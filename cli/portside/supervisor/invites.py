"""Has the proxy watch for open invites, and a short-lived process act on its catches: a supervisor never writes."""

import json
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import asdict
from urllib.parse import urlsplit

from portside import channels
from portside.egress.policy import Catch, Watch
from portside.plan.invites import open_invites
from portside.plan.sandbox import Invite, Sandbox
from portside.supervisor.site import Site

# Seconds before each attempt. A repeat admits nobody twice, since the invite is spent in the same commit.
_PAUSES = (0, 2, 30)


def watches(sandbox: Sandbox, live: Collection[str]) -> tuple[Watch, ...]:
    return tuple(_watch(sandbox, invite) for invite in open_invites(sandbox, time.time()) if invite.channel in live)


def _watch(sandbox: Sandbox, invite: Invite) -> Watch:
    manifest, channel = channels.manifest(invite.channel), sandbox.plan.channel(invite.channel)
    assert channel
    server = next((channel.values.get(item.id, "") for item in manifest.settings if item.server), "")
    path = manifest.inbox_path and re.escape(urlsplit(server).path) + manifest.inbox_path
    return Watch(invite.channel, invite.code_hash, invite.expires, path, manifest.inbox_sockets)


class Admissions:
    def __init__(self, site: Site, say: Callable[[str], None]) -> None:
        self._site, self._say = site, say
        self._errand: threading.Thread | None = None

    def follow(self, sandbox: Sandbox, take_catches: Callable[[], list[Catch]]) -> None:
        """One process at a time, so that catches are judged in the order in which they came."""
        if not (self._errand and self._errand.is_alive()) and (catches := take_catches()):
            self._errand = threading.Thread(target=self._hand_over, args=[sandbox, catches], daemon=True)
            self._errand.start()

    def _hand_over(self, sandbox: Sandbox, catches: list[Catch]) -> None:
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                outcome = subprocess.run(
                    [sys.executable, "-P", "-m", "portside.commands.admission", sandbox.id],
                    # Through a pipe, since it holds the code and people's messages.
                    input=json.dumps(list(map(asdict, catches))).encode(),
                    cwd="/",
                    env=self._site.service_environment(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                    check=False,
                )
            except OSError:
                continue
            for line in outcome.stdout.decode(errors="replace").splitlines():
                self._say(line)
            if outcome.returncode == 0:
                return
        self._say("An invite's code came and could not be checked. The guest has to send it again.")
