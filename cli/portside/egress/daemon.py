"""Runs the proxy as a program in a container. It logs to stdout, and `control_client.py` uses its control socket."""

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

from portside import codec, sockets
from portside.domain.events import ProxyEvent
from portside.domain.frames import FrameRequest
from portside.domain.logins import Tokens
from portside.egress import policy_codec
from portside.egress.logins import LoginKeeper
from portside.egress.policy import ProxyPolicy
from portside.egress.proxy import EgressProxy
from portside.errors import Failure
from portside.files import write_private
from portside.journal.file import JournalFile
from portside.redact import redact, register_secret

_TICK_SECONDS = 0.25
_SAVE_SECONDS = 5.0
_NO_POLICY = ProxyPolicy(ca_pem="")


def write_log(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(1, f"{redact(line)}\n".encode(errors="replace"))


class PolicyLoader:
    """Enforces the newer of the pushed and the mounted policy, and saves what a restart needs."""

    def __init__(self, folder: Path, mounted: Path | None, listener: socket.socket, **options: Any) -> None:
        self._pushed_file, self._events_file = folder / "policy.json", folder / "sightings.json"
        self._mounted_file = mounted
        self._mounted = b""
        self._revision: int | None = None
        self._lock = threading.Lock()
        self._saved_events = self._load_events()
        self.journal = JournalFile(folder)
        options |= {"login_folder": folder, "journal": self.journal}
        self.proxy = EgressProxy(listener, _NO_POLICY, write_log, self._saved_events, **options)
        with contextlib.suppress(FileNotFoundError):
            self._apply_if_newer(self._pushed_file.read_bytes(), "saved")
        self.reload_mounted()

    def push(self, data: bytes) -> None:
        """Apply and save a pushed policy. It outranks all earlier ones, even if the sender's clock went back."""
        policy, revision = policy_codec.load(data)
        with self._lock:
            revision = max(revision, self._revision or 0)
            # Apply before saving, so that a full disk cannot keep a channel from stopping.
            self._apply(policy, revision)
            try:
                write_private(self._pushed_file, json.dumps(json.loads(data) | {"revision": revision}).encode())
            except OSError:
                # A restart must not bring back the previous policy.
                self._pushed_file.unlink(missing_ok=True)
                raise

    def reload_mounted(self) -> None:
        with contextlib.suppress(OSError):
            if self._mounted_file and (data := self._mounted_file.read_bytes()) != self._mounted:
                self._mounted = data
                self._apply_if_newer(data, "mounted")

    def has_unsaved_pins(self) -> bool:
        return not {event for event in self.proxy.list_events() if event.is_pinned} <= set(self._saved_events)

    def save_events(self) -> None:
        if (current := self.proxy.list_events()) != self._saved_events:
            with contextlib.suppress(OSError):
                write_private(self._events_file, json.dumps(current, default=codec.encode).encode())
                self._saved_events = current

    def _load_events(self) -> list[ProxyEvent]:
        try:
            return codec.decode(list[ProxyEvent], json.loads(self._events_file.read_bytes()), ignore_unknown=True)
        except (OSError, ValueError, TypeError):
            return []

    def _apply_if_newer(self, data: bytes, source: str) -> None:
        try:
            policy, revision = policy_codec.load(data)
        except policy_codec.PolicyFormatError as problem:
            write_log(f"Ignored the {source} policy: {problem}.")
            return
        with self._lock:
            if self._revision is None or revision > self._revision:
                self._apply(policy, revision)

    def _apply(self, policy: ProxyPolicy, revision: int) -> None:
        for credential in policy.credentials:
            register_secret(credential.secret)
        with contextlib.suppress(ValueError):
            register_secret(unquote(urlsplit("//" + policy.proxy_settings.proxy.split("://")[-1]).password or ""))
        for login in policy.logins:
            try:
                self.proxy.logins.adopt(login)
            except OSError as error:
                write_log(f"Could not save the {login.service.name} login: {error.strerror}.")
        for token in policy.refresh_tokens:
            try:
                self.proxy.logins.adopt(token)
            except OSError as error:
                write_log(f"Could not save {token.owner}: {error.strerror}.")
        self.proxy.update(policy)
        self._revision = revision


def handle_request(loader: PolicyLoader, request: dict[str, Any]) -> dict[str, Any]:
    if request["ask"] == "sightings":
        return {"sightings": loader.proxy.list_events()}
    if request["ask"] == "catches":
        return {"catches": loader.proxy.take_matches()}
    if request["ask"] == "logins":
        return {"logins": _answer_for_logins(loader.proxy.logins, request)}
    if request["ask"] == "frame":
        return {"frame": loader.proxy.send_frame(codec.decode(FrameRequest, request["request"]))}
    if request["ask"] == "journal":
        loader.proxy.journal.flush()
        try:
            return {"journal": loader.journal.read_changes(request["collected"])}
        except (Failure, OSError):
            return {"problem": "its journal cannot be read"}
    if request["ask"] != "enforce":
        return {"problem": "its image is too old for the request"}
    try:
        loader.push(request["document"].encode())
    except policy_codec.PolicyFormatError as problem:
        return {"problem": str(problem)}
    except OSError as error:
        return {"problem": f"it is in force, but could not be saved ({error.strerror})"}
    return {"enforced": True}


def _answer_for_logins(logins: LoginKeeper, request: dict[str, Any]) -> dict[str, Tokens]:
    if login := logins.find(request.get("refresh", "")):
        # The log has the failure, and the caller sees it in the tokens.
        with contextlib.suppress(Failure):
            logins.refresh(login, request.get("rejected"))
    if request.get("delete_dropped"):
        logins.delete_dropped()
    return logins.list_tokens()


def serve_control(loader: PolicyLoader, control: socket.socket) -> None:
    def serve_client(caller: socket.socket) -> None:
        # Errors are suppressed, since a traceback could quote the policy.
        with caller, caller.makefile("rb") as lines, contextlib.suppress(Exception):
            while line := lines.readline(policy_codec.MAX_POLICY_BYTES):
                reply = handle_request(loader, json.loads(line))
                caller.sendall(json.dumps(reply, default=codec.encode).encode() + b"\n")

    while True:
        try:
            threading.Thread(target=serve_client, args=[control.accept()[0]], daemon=True).start()
        except (OSError, RuntimeError):
            # Out of file descriptors or threads, until some connections end.
            time.sleep(_TICK_SECONDS)


def _parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="portside.egress.daemon")
    parser.add_argument("--folder", type=Path, required=True, help="private, for the pushed policy, logins and events")
    parser.add_argument("--control", type=Path, required=True)
    parser.add_argument("--mounted", type=Path, help="a policy that something else keeps current")
    address = parser.add_mutually_exclusive_group(required=True)
    address.add_argument("--socket", type=Path)
    address.add_argument("--port", type=int)
    parser.add_argument("--pass-variable", default="", help="the variable that holds the port's password")
    parser.add_argument("--loopback", default="", help="the name to dial in place of the loopback")
    return parser.parse_args()


def _listen(port: int) -> socket.socket:
    dual = socket.has_dualstack_ipv6()
    return socket.create_server(("", port), family=socket.AF_INET6 if dual else socket.AF_INET, dualstack_ipv6=dual)


def main() -> None:
    args = _parse_args()
    stopping: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stopping.append(number))
    password = register_secret(os.environ.get(args.pass_variable, "").strip())
    if not (args.socket or password):
        sys.exit("The proxy needs a password to serve a port. Set the variable that --pass-variable names.")
    listener = sockets.listen(args.socket) if args.socket else _listen(args.port)
    loader = PolicyLoader(args.folder, args.mounted, listener, password=password, loopback=args.loopback)
    loader.proxy.start()
    threading.Thread(target=serve_control, args=[loader, sockets.listen(args.control)], daemon=True).start()
    saved = time.monotonic()
    while loader.proxy.is_alive() and not stopping:
        time.sleep(_TICK_SECONDS)
        loader.reload_mounted()
        if time.monotonic() - saved > _SAVE_SECONDS or loader.has_unsaved_pins():
            loader.save_events()
            saved = time.monotonic()
    loader.proxy.close()
    loader.save_events()
    # The engine restarts a container that exits with an error.
    sys.exit(0 if stopping else 1)


if __name__ == "__main__":
    main()
