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

from portside.engines import bundle, guest_client, image_layout
from portside.engines.base import ExecStreams, ManagedEngine
from portside.engines.guest_connection import GuestConnection, RemoteOutput, StreamClosed, read_chunks
from portside.errors import EngineUnreachable, Failure
from portside.files import make_private_dir, remove_tree, write_private
from portside.spec import HOME, PROXY_PORT, SETTINGS_DIR, VIEW_DIR, CommandResult, LaunchSpec

# `files` is whichever container has layout.FURNISHED writable.
ContainerRole = Literal["agent", "proxy", "files"]

_REPLY_TIMEOUT = 30.0
_START_TIMEOUT = 120.0
_STATE_TIMEOUT = 3600.0
_MAX_REPLY_BYTES = 1 << 20
_DOCTOR_REMEDY = "Check it with `portside doctor`, then try again."


def hash_launch(launch: LaunchSpec) -> str:
    """Fit for a label. An agent that was started with an equal one, from the same image, needs no restart."""
    settings = {name: text for name, text in launch.settings.items() if name not in launch.hot_reloaded}
    shares = {inside: [str(share.host_path), share.writable] for inside, share in launch.shares.items()}
    fixed = [launch.command, dict(launch.environment), shares, settings, dict(launch.home_files)]
    return hashlib.sha256(json.dumps(fixed, sort_keys=True).encode()).hexdigest()[:32]


class ImageEngine(ManagedEngine):
    """A subclass calls `push_policy` in `enforce`, `push_files` in `ensure`, and `forget` in `destroy`."""

    def __init__(self, home: Path) -> None:
        self._views = home / "views"

    @abstractmethod
    def open_exec(self, instance: str, role: ContainerRole, command: Sequence[str]) -> socket.socket | None:
        """Start a command in a running container, with the socket as its stdin and stdout, and no terminal.

        If that container is not running, return None or a socket that just ends. The caller closes the socket, and
        that must free whatever serves it. It need not reach the command as an end of input.
        """

    @abstractmethod
    def open_ephemeral(
        self, instance: str, command: Sequence[str], *, home: bool
    ) -> AbstractContextManager[socket.socket]:
        """The same in a new container with no network, which is gone once the context ends. See `layout`.

        With `home` it has the instance's, which is made if there is none. Otherwise it has an empty one. A command
        that never starts raises Cut inside the context, where the engine may put a Failure of its own in its place.
        """

    def has_home(self, instance: str) -> bool:
        """Override it to spare a sandbox that never ran a container, and a home, when there is nothing to delete."""
        return True

    def push_policy(self, instance: str, policy: bytes, timeout: float = _START_TIMEOUT) -> None:
        """Return once the proxy has it in force and saved. `wait` is for a proxy that is starting."""
        deadline = time.monotonic() + timeout
        while (answer := self._send_policy(instance, policy)) is None:
            _sleep_or_fail(deadline, "The sandbox's proxy does not answer.")
        if answer:
            raise Failure(f"The sandbox's proxy did not take the change: {answer}.", "Run `portside rebuild` on it.")

    def _send_policy(self, instance: str, policy: bytes) -> str | None:
        """The proxy's objection, which is empty if it has none."""
        if (line := self.connect_proxy_control(instance)) is None:
            return None
        with line, line.makefile("rb") as answers, contextlib.suppress(OSError, ValueError):
            line.sendall(json.dumps({"ask": "enforce", "document": policy.decode()}).encode() + b"\n")
            return str(json.loads(answers.readline(_MAX_REPLY_BYTES)).get("problem", ""))
        return None

    def build_seed(self, instance: str, launch: LaunchSpec) -> str:
        """Settings, view and order as one text with no secret: the value of the ConfigMap's layout.SEED_KEY."""
        order = {
            "command": launch.command,
            "environment": dict(launch.environment),
            "homeFiles": dict(launch.home_files),
            "proxyPort": PROXY_PORT,
            "scratch": "/tmp",
        }
        kept = sorted((self._views / instance).glob("[!.]*"))
        files = {f"{VIEW_DIR}/{path.name}": path.read_bytes().decode() for path in kept}
        # The order comes last, since the agent starts when it is there.
        files[image_layout.GUEST_CONFIG] = json.dumps(order, sort_keys=True)
        return json.dumps({"folders": {SETTINGS_DIR: dict(launch.settings)}, "files": files})

    def push_files(self, instance: str, launch: LaunchSpec, timeout: float = _START_TIMEOUT) -> None:
        """Before an agent starts, or to have one reload. `wait` is for a `files` container that is starting."""
        deadline = time.monotonic() + timeout
        while not self._write_files(instance, self.build_seed(instance, launch)):
            _sleep_or_fail(deadline, "The container that writes the agent's settings does not answer.")

    def publish_view(self, instance: str, name: str, text: str) -> None:
        # Kept on this host as well, for a sandbox that is not running to start with.
        write_private(make_private_dir(self._views / instance) / name, text.encode())
        self._write_files(instance, json.dumps({"files": {f"{VIEW_DIR}/{name}": text}}))

    def remove_views(self, instance: str) -> None:
        """Remove what this host keeps of it."""
        remove_tree(self._views / instance)

    def _write_files(self, instance: str, request: str) -> bool:
        if (session := self._connect_guest(instance, "files")) is None:
            return False
        with session:
            run = session.run(image_layout.guest_command("furnish", "write"), [request.encode()], _REPLY_TIMEOUT)
            run.read(1)
        if run.exit_code != 0:
            raise Failure(f"Could not write the agent's settings: {run.error_message}", _DOCTOR_REMEDY)
        return True

    def connect_proxy_control(self, instance: str) -> socket.socket | None:
        session = self._connect_guest(instance, "proxy")
        return session.connect(image_layout.CONTROL_SOCKET, _REPLY_TIMEOUT) if session else None

    def exec(self, instance: str, command: Sequence[str], streams: ExecStreams) -> int | None:
        if (session := self._connect_guest(instance, "agent")) is None:
            return None
        with session:
            return guest_client.attach(session.wire, command, streams, order=image_layout.GUEST_CONFIG)

    def capture(self, instance: str, command: Sequence[str], timeout: float) -> CommandResult | None:
        if (session := self._connect_guest(instance, "agent")) is None:
            return None
        with session:
            return guest_client.capture(session.wire, command, timeout, order=image_layout.GUEST_CONFIG)

    def connect(self, instance: str, port: int, timeout: float) -> socket.socket | None:
        session = self._connect_guest(instance, "agent")
        return session.connect(port, timeout) if session else None

    def run_isolated(self, instance: str, launch: LaunchSpec, command: Sequence[str], timeout: float) -> CommandResult:
        files = {f"{SETTINGS_DIR}/{name}": text for name, text in launch.settings.items()}
        files |= {f"{HOME}/{name}": text for name, text in launch.home_files.items()}
        with self._connect_ephemeral(instance, home=False) as session:
            session.stage_files(files)
            deadline = time.monotonic() + timeout
            outcome = guest_client.capture(session.wire, command, timeout, environment=dict(launch.environment))
            late = outcome.exit_code == guest_client.EXIT_KILLED and time.monotonic() >= deadline
        return guest_client.timeout_result(timeout) if late else outcome

    def export_state(self, instance: str, paths: Sequence[str], sink: IO[bytes], since: float = 0) -> None:
        with self._connect_home(instance) as session:
            # Files are stamped by the container's clock, which in a VM or a cluster is not ours.
            since = since and since + session.clock_skew
            _save_output(
                session.run(image_layout.guest_command("state", "export", str(since), *paths), (), _STATE_TIMEOUT), sink
            )

    def export_home(self, instance: str, rules: str, sink: IO[bytes]) -> None:
        with self._connect_home(instance) as session:
            # A backup is what one takes before the rebuild that brings the image up to date.
            _save_output(session.run(bundle.build_command("backup", rules), [bundle.pack()], _STATE_TIMEOUT), sink)

    def import_state(self, instance: str, replaced: Sequence[str], source: IO[bytes] | None) -> None:
        if source is None and not (replaced and self.has_home(instance)):
            return
        with self._connect_home(instance) as session:
            feed = read_chunks(source) if source else ()
            run = session.run(image_layout.guest_command("state", "import", *replaced), feed, _STATE_TIMEOUT)
            run.read(1)
        if run.exit_code != 0:
            raise guest_client.explain_state_error(run.error_message)

    @contextlib.contextmanager
    def copy_out(self, instance: str, path: str) -> Iterator[IO[bytes]]:
        with self._connect_home(instance) as session:
            yield io.BufferedReader(session.run(image_layout.guest_command("transfer", "send", path), (), None))

    def copy_in(self, instance: str, path: str, name: str, chunks: Iterable[bytes]) -> bytes:
        with self._connect_home(instance) as session:
            run = session.run(image_layout.guest_command("transfer", "receive", path, name), chunks, None)
            return io.BufferedReader(run).read(_MAX_REPLY_BYTES)

    def _connect_guest(self, instance: str, role: ContainerRole) -> GuestConnection | None:
        if (stream := self.open_exec(instance, role, image_layout.SESSION_COMMAND)) is None:
            return None
        with contextlib.ExitStack() as unless_greeted:
            session = unless_greeted.enter_context(GuestConnection(stream))
            try:
                if session.read_handshake(_REPLY_TIMEOUT):
                    unless_greeted.pop_all()
                    return session
            except TimeoutError:
                raise EngineUnreachable("The engine does not answer.", _DOCTOR_REMEDY) from None
        # A stream that just ends may also mean that the engine is down, in which case this raises.
        self.get_status(instance)
        return None

    @contextlib.contextmanager
    def _connect_ephemeral(self, instance: str, *, home: bool) -> Iterator[GuestConnection]:
        with (
            self.open_ephemeral(instance, image_layout.SESSION_COMMAND, home=home) as stream,
            GuestConnection(stream) as session,
        ):
            try:
                if not session.read_handshake(_START_TIMEOUT):
                    raise StreamClosed
            except TimeoutError:
                raise StreamClosed from None
            yield session

    def _connect_home(self, instance: str) -> AbstractContextManager[GuestConnection]:
        """An agent that keeps crashing would take the copy down with it, just when a rebuild needs one."""
        seen = self.get_status(instance)
        steady = seen.agent == "running" and not seen.restarts
        return (self._connect_guest(instance, "agent") if steady else None) or self._connect_ephemeral(
            instance, home=True
        )


def _save_output(output: RemoteOutput, sink: IO[bytes]) -> None:
    try:
        shutil.copyfileobj(output, sink)
        sink.flush()
    except OSError as error:
        raise guest_client.explain_state_error(error.strerror or "") from None
    if output.exit_code != 0:
        raise guest_client.explain_state_error(output.error_message)


def _sleep_or_fail(deadline: float, message: str) -> None:
    if time.monotonic() >= deadline:
        raise Failure(message, _DOCTOR_REMEDY)
    time.sleep(0.2)
