"""The proxy as a program of its own, in a container. Its log is stdout, and `line` speaks to its control socket."""

import argparse
import contextlib
import json
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from portside import sockets
from portside.egress import document
from portside.egress.policy import Policy, Sighting
from portside.egress.proxy import Proxy
from portside.files import write_private
from portside.redact import redact, remember

_TICK_SECONDS = 0.25
_SAVE_SECONDS = 5.0
_NO_POLICY = Policy(authority="")


def say(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(1, f"{redact(line)}\n".encode(errors="replace"))


class Keeper:
    """Keeps the newer of the pushed and the mounted policy in force, and what must outlive a restart on disk."""

    def __init__(self, folder: Path, mounted: Path | None, listener: socket.socket, **options: Any) -> None:
        self._pushed_file, self._sightings_file = folder / "policy.json", folder / "sightings.json"
        self._mounted_file = mounted
        self._mounted = b""
        self._revision: int | None = None
        self._changing = threading.Lock()
        self._saved = self._earlier_sightings()
        self.proxy = Proxy(listener, _NO_POLICY, say, self._saved, **options)
        with contextlib.suppress(FileNotFoundError):
            self._adopt_if_newer(self._pushed_file.read_bytes(), "saved")
        self.follow_mounted()

    def push(self, pushed: bytes) -> None:
        """A push is the owner's latest word even if their clock went back, so it outranks all that came before it."""
        policy, revision = document.load(pushed)
        with self._changing:
            revision = max(revision, self._revision or 0)
            # In force first: a full disk must not hold up a stop.
            self._adopt(policy, revision)
            try:
                write_private(self._pushed_file, json.dumps(json.loads(pushed) | {"revision": revision}).encode())
            except OSError:
                # Nor may a restart bring back the one before.
                self._pushed_file.unlink(missing_ok=True)
                raise

    def follow_mounted(self) -> None:
        with contextlib.suppress(OSError):
            if self._mounted_file and (found := self._mounted_file.read_bytes()) != self._mounted:
                self._mounted = found
                self._adopt_if_newer(found, "mounted")

    def has_learned(self) -> bool:
        return not {each for each in self.proxy.sightings() if each.is_learned} <= set(self._saved)

    def save_sightings(self) -> None:
        if (current := self.proxy.sightings()) != self._saved:
            with contextlib.suppress(OSError):
                write_private(self._sightings_file, json.dumps(current, default=document.plain).encode())
                self._saved = current

    def _earlier_sightings(self) -> list[Sighting]:
        try:
            return [document.record(Sighting, each) for each in json.loads(self._sightings_file.read_bytes())]
        except (OSError, ValueError, TypeError):
            return []

    def _adopt_if_newer(self, found: bytes, source: str) -> None:
        try:
            policy, revision = document.load(found)
        except document.Unreadable as problem:
            say(f"Passed over what is {source}: {problem}.")
            return
        with self._changing:
            if self._revision is None or revision > self._revision:
                self._adopt(policy, revision)

    def _adopt(self, policy: Policy, revision: int) -> None:
        for credential in policy.credentials:
            remember(credential.secret)
        with contextlib.suppress(ValueError):
            remember(unquote(urlsplit("//" + policy.uplink.proxy.split("://")[-1]).password or ""))
        self.proxy.update(policy)
        self._revision = revision


def answer(keeper: Keeper, question: dict[str, Any]) -> dict[str, Any]:
    if question["ask"] == "sightings":
        return {"sightings": keeper.proxy.sightings()}
    if question["ask"] == "catches":
        return {"catches": keeper.proxy.take_catches()}
    if question["ask"] != "enforce":
        return {"problem": "its image is too old for the request"}
    try:
        keeper.push(question["document"].encode())
    except document.Unreadable as problem:
        return {"problem": str(problem)}
    except OSError as error:
        return {"problem": f"it is in force, but could not be saved ({error.strerror})"}
    return {"enforced": True}


def attend(keeper: Keeper, control: socket.socket) -> None:
    def converse(caller: socket.socket) -> None:
        # A traceback could quote the policy.
        with caller, caller.makefile("rb") as questions, contextlib.suppress(Exception):
            while question := questions.readline(document.LARGEST):
                caller.sendall(
                    json.dumps(answer(keeper, json.loads(question)), default=document.plain).encode() + b"\n"
                )

    while True:
        try:
            threading.Thread(target=converse, args=[control.accept()[0]], daemon=True).start()
        except (OSError, RuntimeError):
            # Out of descriptors or threads for now.
            time.sleep(_TICK_SECONDS)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="portside.egress.daemon")
    parser.add_argument("--folder", type=Path, required=True, help="private, for the pushed policy and the sightings")
    parser.add_argument("--control", type=Path, required=True)
    parser.add_argument("--mounted", type=Path, help="a policy that something else keeps current")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--socket", type=Path)
    where.add_argument("--port", type=int)
    parser.add_argument("--pass-variable", default="", help="holds what callers of the port must send first")
    parser.add_argument("--loopback", default="", help="the name to dial in place of the loopback")
    return parser.parse_args()


def _listen(port: int) -> socket.socket:
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(("", port))


def main() -> None:
    given = _arguments()
    stopping: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stopping.append(number))
    proxy_pass = remember(os.environ.get(given.pass_variable, "").strip())
    if not (given.socket or proxy_pass):
        sys.exit("The proxy serves no port without a pass.")
    listener = sockets.listen(given.socket) if given.socket else _listen(given.port)
    keeper = Keeper(given.folder, given.mounted, listener, proxy_pass=proxy_pass, loopback=given.loopback)
    keeper.proxy.start()
    threading.Thread(target=attend, args=[keeper, sockets.listen(given.control)], daemon=True).start()
    saved = time.monotonic()
    while keeper.proxy.alive() and not stopping:
        time.sleep(_TICK_SECONDS)
        keeper.follow_mounted()
        if time.monotonic() - saved > _SAVE_SECONDS or keeper.has_learned():
            keeper.save_sightings()
            saved = time.monotonic()
    keeper.proxy.close()
    keeper.save_sightings()
    # The engine restarts what fails.
    sys.exit(0 if stopping else 1)


if __name__ == "__main__":
    main()
