"""All that engines with images share. Each is left with making, finding and removing things, and two primitives."""

import contextlib
import hashlib
import io
import json
import shutil
import socket
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Literal

from portside.engines import bundle, layout, remote
from portside.engines.base import ResidentEngine, Streams
from portside.engines.streams import Cut, Run, Session, pieces
from portside.errors import EngineUnreachable, Failure
from portside.files import private_folder, remove_tree, write_private
from portside.spec import HOME, PROXY_PORT, SETTINGS, VIEW, Launch, Outcome

# `files` is whichever container has layout.FURNISHED writable.
Role = Literal["agent", "proxy", "files"]

_ANSWER_SECONDS = 30.0
_START_SECONDS = 120.0
_STATE_SECONDS = 3600.0
_LONGEST_ANSWER = 1 << 20
_CHECK = "Check it with `portside doctor`, then try again."


def fingerprint(launch: Launch) -> str:
    """Fit for a label. An agent that was started with an equal one, from the same image, needs no restart."""
    settings = {name: text for name, text in launch.settings.items() if name not in launch.reloaded}
    shares = {inside: [str(share.outside), share.writable] for inside, share in launch.shares.items()}
    fixed = [launch.command, dict(launch.environment), shares, settings, dict(launch.home_files)]
    return hashlib.sha256(json.dumps(fixed, sort_keys=True).encode()).hexdigest()[:32]


class SessionEngine(ResidentEngine):
    """A subclass calls `push_policy` in `enforce`, `push_files` in `ensure`, and `forget` in `destroy`."""

    def __init__(self, home: Path) -> None:
        self._views = home / "views"

    @abstractmethod
    def open_running(self, instance: str, role: Role, command: Sequence[str]) -> socket.socket | None:
        """Start a command in a running container, with the socket as its stdin and stdout, and no terminal.

        If that container is not running, return None or a socket that just ends. The caller closes the socket, and
        that must free whatever serves it. It need not reach the command as an end of input.
        """

    @abstractmethod
    def open_passing(
        self, instance: str, command: Sequence[str], *, home: bool
    ) -> AbstractContextManager[socket.socket]:
        """The same in a new container with no network, which is gone once the context ends. See `layout`.

        With `home` it has the instance's, which is made if there is none. Otherwise it has an empty one. A command
        that never starts raises Cut inside the context, where the engine may put a Failure of its own in its place.
        """

    def has_home(self, instance: str) -> bool:
        """Override it to spare a sandbox that never ran a container, and a home, when there is nothing to delete."""
        return True

    def push_policy(self, instance: str, policy: bytes, wait: float = _START_SECONDS) -> None:
        """Return once the proxy has it in force and saved. `wait` is for a proxy that is starting."""
        deadline = time.monotonic() + wait
        while (answer := self._offer(instance, policy)) is None:
            _pause_until(deadline, "The sandbox's proxy does not answer.")
        if answer:
            raise Failure(f"The sandbox's proxy did not take the change: {answer}.", "Run `portside rebuild` on it.")

    def _offer(self, instance: str, policy: bytes) -> str | None:
        """The proxy's objection, which is empty if it has none."""
        if (line := self.proxy_line(instance)) is None:
            return None
        with line, line.makefile("rb") as answers, contextlib.suppress(OSError, ValueError):
            line.sendall(json.dumps({"ask": "enforce", "document": policy.decode()}).encode() + b"\n")
            return str(json.loads(answers.readline(_LONGEST_ANSWER)).get("problem", ""))
        return None

    def seed(self, instance: str, launch: Launch) -> str:
        """Settings, view and order as one text with no secret: the value of the ConfigMap's layout.SEED_KEY."""
        order = {
            "command": launch.command,
            "environment": dict(launch.environment),
            "homeFiles": dict(launch.home_files),
            "proxyPort": PROXY_PORT,
            "scratch": "/tmp",
        }
        kept = sorted((self._views / instance).glob("[!.]*"))
        files = {f"{VIEW}/{path.name}": path.read_bytes().decode() for path in kept}
        # The order comes last, since the agent starts when it is there.
        files[layout.ORDER] = json.dumps(order, sort_keys=True)
        return json.dumps({"folders": {SETTINGS: dict(launch.settings)}, "files": files})

    def push_files(self, instance: str, launch: Launch, wait: float = _START_SECONDS) -> None:
        """Before an agent starts, or to have one reload. `wait` is for a `files` container that is starting."""
        deadline = time.monotonic() + wait
        while not self._furnish(instance, self.seed(instance, launch)):
            _pause_until(deadline, "The container that writes the agent's settings does not answer.")

    def publish(self, instance: str, name: str, text: str) -> None:
        # Kept on this host as well, for a sandbox that is not running to start with.
        write_private(private_folder(self._views / instance) / name, text.encode())
        self._furnish(instance, json.dumps({"files": {f"{VIEW}/{name}": text}}))

    def forget(self, instance: str) -> None:
        """Remove what this host keeps of it."""
        remove_tree(self._views / instance)

    def _furnish(self, instance: str, wanted: str) -> bool:
        if (session := self._session(instance, "files")) is None:
            return False
        with session:
            run = session.run(layout.guest_command("furnish", "write"), [wanted.encode()], _ANSWER_SECONDS)
            run.read(1)
        if run.exit_code != 0:
            raise Failure(f"Could not write the agent's settings: {run.complaint}", _CHECK)
        return True

    def proxy_line(self, instance: str) -> socket.socket | None:
        session = self._session(instance, "proxy")
        return session.dial(layout.CONTROL_SOCKET, _ANSWER_SECONDS) if session else None

    def exec(self, instance: str, command: Sequence[str], streams: Streams) -> int | None:
        if (session := self._session(instance, "agent")) is None:
            return None
        with session:
            return remote.attach(session.wire, command, streams, order=layout.ORDER)

    def capture(self, instance: str, command: Sequence[str], timeout: float) -> Outcome | None:
        if (session := self._session(instance, "agent")) is None:
            return None
        with session:
            return remote.capture(session.wire, command, timeout, order=layout.ORDER)

    def dial(self, instance: str, port: int, timeout: float) -> socket.socket | None:
        session = self._session(instance, "agent")
        return session.dial(port, timeout) if session else None

    def rehearse(self, instance: str, launch: Launch, command: Sequence[str], timeout: float) -> Outcome:
        files = {f"{SETTINGS}/{name}": text for name, text in launch.settings.items()}
        files |= {f"{HOME}/{name}": text for name, text in launch.home_files.items()}
        with self._passing(instance, home=False) as session:
            session.stage(files)
            deadline = time.monotonic() + timeout
            outcome = remote.capture(session.wire, command, timeout, environment=dict(launch.environment))
            late = outcome.exit_code == remote.CUT_OFF and time.monotonic() >= deadline
        return remote.unanswered(timeout) if late else outcome

    def export_state(self, instance: str, paths: Sequence[str], sink: IO[bytes], since: float = 0) -> None:
        with self._at_home(instance) as session:
            # Files are stamped by the container's clock, which in a VM or a cluster is not ours.
            since = since and since + session.clock_lead
            _save(session.run(layout.guest_command("state", "export", str(since), *paths), (), _STATE_SECONDS), sink)

    def export_home(self, instance: str, rules: str, sink: IO[bytes]) -> None:
        with self._at_home(instance) as session:
            # A backup is what one takes before the rebuild that brings the image up to date.
            _save(session.run(bundle.command("backup", rules), [bundle.pack()], _STATE_SECONDS), sink)

    def import_state(self, instance: str, replaced: Sequence[str], source: IO[bytes] | None) -> None:
        if source is None and not (replaced and self.has_home(instance)):
            return
        with self._at_home(instance) as session:
            feed = pieces(source) if source else ()
            run = session.run(layout.guest_command("state", "import", *replaced), feed, _STATE_SECONDS)
            run.read(1)
        if run.exit_code != 0:
            raise remote.state_failure(run.complaint)

    @contextlib.contextmanager
    def copy_out(self, instance: str, path: str) -> Iterator[IO[bytes]]:
        with self._at_home(instance) as session:
            yield io.BufferedReader(session.run(layout.guest_command("transfer", "send", path), (), None))

    def copy_in(self, instance: str, path: str, name: str, parcel: Iterable[bytes]) -> bytes:
        with self._at_home(instance) as session:
            run = session.run(layout.guest_command("transfer", "receive", path, name), parcel, None)
            return io.BufferedReader(run).read(_LONGEST_ANSWER)

    def _session(self, instance: str, role: Role) -> Session | None:
        if (stream := self.open_running(instance, role, layout.SESSION_COMMAND)) is None:
            return None
        with contextlib.ExitStack() as unless_greeted:
            session = unless_greeted.enter_context(Session(stream))
            try:
                if session.greeted(_ANSWER_SECONDS):
                    unless_greeted.pop_all()
                    return session
            except TimeoutError:
                raise EngineUnreachable("The engine does not answer.", _CHECK) from None
        # A stream that just ends may also mean that the engine is down, in which case this raises.
        self.observe(instance)
        return None

    @contextlib.contextmanager
    def _passing(self, instance: str, *, home: bool) -> Iterator[Session]:
        with self.open_passing(instance, layout.SESSION_COMMAND, home=home) as stream, Session(stream) as session:
            try:
                if not session.greeted(_START_SECONDS):
                    raise Cut
            except TimeoutError:
                raise Cut from None
            yield session

    def _at_home(self, instance: str) -> AbstractContextManager[Session]:
        """An agent that keeps crashing would take the copy down with it, just when a rebuild needs one."""
        seen = self.observe(instance)
        steady = seen.agent == "running" and not seen.restarts
        return (self._session(instance, "agent") if steady else None) or self._passing(instance, home=True)


def _save(run: Run, sink: IO[bytes]) -> None:
    try:
        shutil.copyfileobj(run, sink)
        sink.flush()
    except OSError as error:
        raise remote.state_failure(error.strerror or "") from None
    if run.exit_code != 0:
        raise remote.state_failure(run.complaint)


def _pause_until(deadline: float, complaint: str) -> None:
    if time.monotonic() >= deadline:
        raise Failure(complaint, _CHECK)
    time.sleep(0.2)
