"""The control socket, with one line of JSON each way. The agent cannot see its folder.

Portside gets upgraded while a supervisor runs, so `status` and `exit` keep their form in every version.
"""

import contextlib
import json
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from portside import __version__, codec, sockets
from portside.domain.events import ProxyEvent, parse_events
from portside.domain.limits import LimitBreach
from portside.errors import Failure
from portside.files import explain_os_error
from portside.launch import saved_events
from portside.supervisor.request import POLL_SECONDS, PROTOCOL, SOCKET, open_request

if TYPE_CHECKING:
    from portside.domain.frames import FrameReply, FrameRequest

_STATUS_SECONDS = 5
_MAX_REQUEST_BYTES = 1 << 20

AgentState = Literal["starting", "running", "held", "restarting", "failed", "unknown"]


class NotApplied(Failure):
    """The supervisor has not applied the latest revision. It will by itself, once it can."""


@codec.stored_as(events="sightings", apply_error="stalled", responsive="answers")
@dataclass(frozen=True)
class SupervisorStatus:
    # The last revision that is in force.
    revision: int = 0
    agent: AgentState = "starting"
    # In a row, since the agent was last started on purpose.
    crashes: int = 0
    # It may quote the engine or the agent, so it is for the shell. Only the reason for a crash is ours alone.
    reason: str = ""
    events: list[ProxyEvent] = field(default_factory=list)
    protocol: int = PROTOCOL
    release: str = __version__
    cache: str = ""
    # Why the latest revision is not in force, while the agent goes on with the one before.
    apply_error: str = ""
    # What the watchdog's last probe found. It is None until the agent has answered once since it started.
    responsive: bool | None = None
    disconnected: list[str] = field(default_factory=list)
    unpolled: list[str] = field(default_factory=list)
    logged_out: list[str] = field(default_factory=list)
    # Portside's files have changed since the supervisor loaded them.
    upgraded: bool = False
    # The last limit that the agent passed.
    breach: LimitBreach | None = None

    @property
    def is_stopped_by_limit(self) -> bool:
        return bool(self.breach and self.breach.stopped)

    @property
    def is_outdated(self) -> bool:
        """Whether the supervisor runs another version than this process, or files that have since been replaced."""
        return self.upgraded or (self.protocol, self.release) != (PROTOCOL, __version__)


def send_request(
    folder: Path, request: dict[str, Any], timeout: float, *, force: bool = False
) -> SupervisorStatus | None:
    """Return the reply, or None if no supervisor is running or it has exited meanwhile.

    With `force`, resume a supervisor that is suspended, and kill one that outlasts the timeout.
    """
    line = _exchange(folder, request, timeout, force)
    if not (line and line.endswith(b"\n")):
        return None
    try:
        reply = json.loads(line)
        events = parse_events(reply.pop("sightings", None))
        # A supervisor of another release has to stay reachable, so that a command can replace it.
        if reply.get("agent") not in get_args(AgentState):
            reply["agent"] = "starting"
        return replace(codec.decode(SupervisorStatus, reply, ignore_unknown=True), events=events)
    except (ValueError, AttributeError, TypeError):
        detail = f"Another program answers at {folder / SOCKET}."
        raise NotApplied("Cannot reach the supervisor.", "Delete that file, then try again.", detail=detail) from None


def send_frame(folder: Path, request: "FrameRequest") -> "FrameReply":
    """Have the proxy in the supervisor's process send the frame."""
    from portside.domain import frames

    try:
        # A supervisor that is suspended or hung relays nothing, so its agent is as good as disconnected.
        if query_status(folder) is None:
            return frames.FrameReply(sent=False)
    except NotApplied:
        return frames.FrameReply(sent=False)
    try:
        line = _exchange(folder, {"op": "frame", "request": codec.encode(request)}, frames.TIMEOUT, force=False)
        return codec.decode(frames.FrameReply, json.loads(line or b"").get("frame", {}))
    except (NotApplied, ValueError):
        # The frame may have gone out.
        return frames.FrameReply(sent=True)


def read_answer(connection: socket.socket, timeout: float) -> dict[str, Any]:
    """Return the answer to `open_request`, which is empty if the supervisor gives none."""
    with contextlib.suppress(NotApplied, OSError, ValueError):
        answer = json.loads(_read_reply(connection, time.monotonic() + timeout, force=False))
        return answer if isinstance(answer, dict) else {}
    return {}


def _exchange(folder: Path, request: dict[str, Any], timeout: float, force: bool) -> bytes | None:
    """Return what the supervisor answered before it closed the connection, or None if none is running."""
    try:
        connection = open_request(folder, request)
        if connection is None:
            return None
        with connection:
            return _read_reply(connection, time.monotonic() + timeout, force)
    except (ConnectionError, ProcessLookupError):
        return None
    except (TimeoutError, BlockingIOError):
        remedy = "End its process, then try again."
        raise NotApplied("The sandbox's supervisor accepts no connections.", remedy) from None


def _read_reply(connection: socket.socket, deadline: float, force: bool) -> bytes:
    """Read one line. The peer's pid is safe to signal, since the peer is alive while the connection is open."""
    line, pid = b"", sockets.get_peer_pid(connection)
    while not line.endswith(b"\n"):
        try:
            if not (more := connection.recv(1 << 16)):
                break
            line += more
        except TimeoutError:
            late, suspended = time.monotonic() > deadline, _is_suspended(pid)
            if pid and force and (late or suspended):
                os.kill(pid, signal.SIGKILL if late else signal.SIGCONT)
                deadline, force = (time.monotonic() + _STATUS_SECONDS, False) if late else (deadline, True)
            elif suspended:
                remedy = f"Resume it with `kill -CONT {pid}`."
                raise NotApplied(f"The sandbox's supervisor (process {pid}) is suspended.", remedy) from None
            elif late:
                remedy = "`portside stop NAME` ends it, and `portside start NAME` makes a new one."
                raise NotApplied("The sandbox's supervisor does not answer.", remedy) from None
    return line


def _is_suspended(pid: int | None) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
    return False


def query_status(folder: Path, *, rescan: bool = False) -> SupervisorStatus | None:
    """With `rescan`, the supervisor first looks for an upgrade, which it otherwise does every few seconds."""
    return send_request(folder, {"op": "rescan" if rescan else "status"}, _STATUS_SECONDS)


def request_probe(folder: Path) -> None:
    """Have the supervisor probe its agent now, so that `list` and the watchdog know that it has booted."""
    with contextlib.suppress(NotApplied):
        send_request(folder, {"op": "probe"}, _STATUS_SECONDS)


def request_exit(folder: Path, timeout: float, *, handover: bool = False) -> None:
    """End the supervisor. With `handover`, its process then runs the installed code."""
    send_request(folder, {"op": "exit"} | ({"handover": True} if handover else {}), timeout, force=True)


class ControlServer:
    def __init__(self, folder: Path, handle: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        self._path, self._handle = folder / SOCKET, handle
        self._listen()

    def _listen(self) -> None:
        # Calls to a suspended supervisor pile up, and only one that gets through tells which process it is.
        self._listener = sockets.listen(self._path, socket.SOMAXCONN)
        self._inode = self._path.lstat().st_ino
        threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def ensure_listening(self) -> None:
        """Listen again if the socket file was deleted or replaced, or commands would think the sandbox is stopped."""
        with contextlib.suppress(OSError):
            if not (os.path.lexists(self._path) and self._path.lstat().st_ino == self._inode):
                earlier = self._listener
                self._listen()
                _close_listener(earlier)

    def close(self) -> None:
        _close_listener(self._listener)

    def _accept(self, listener: socket.socket) -> None:
        while listener.fileno() >= 0:
            try:
                threading.Thread(target=self._serve, args=[listener.accept()[0]], daemon=True).start()
            except (OSError, RuntimeError):
                # The process is out of descriptors or threads for now.
                time.sleep(POLL_SECONDS)

    def _serve(self, connection: socket.socket) -> None:
        connection.settimeout(_STATUS_SECONDS)
        with connection, connection.makefile("rb") as requests, contextlib.suppress(OSError, ValueError):
            if isinstance(request := json.loads(requests.readline(_MAX_REQUEST_BYTES)), dict):
                connection.sendall(json.dumps(self._handle(request)).encode() + b"\n")


def _close_listener(listener: socket.socket) -> None:
    # Closing alone would leave the accepting thread blocked.
    with listener, contextlib.suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)


def get_managed_marker(folder: Path) -> Path:
    """Return the file that exists while an engine may be running the sandbox without a supervisor."""
    return folder / "resident"


def read_events(folder: Path, report: SupervisorStatus | None) -> list[ProxyEvent]:
    """Return the proxy's events, oldest first: from the running supervisor, or else as it last saved them."""
    return report.events if report else saved_events.read(folder)


def describe_exit(code: int | None) -> str:
    return "the agent exited" + ("" if code is None else f" with code {code}")


def describe_error(error: Failure | OSError) -> str:
    return error.text if isinstance(error, Failure) else f"{explain_os_error(error).message}."
