"""The one interface to whatever runs sandboxes. No process id or host path comes out of it."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO

from portside.spec import Launch, Outcome


@dataclass(frozen=True)
class Streams:
    """File descriptors for `exec`. With `terminal`, the command gets a terminal of its own inside."""

    stdin: int
    stdout: int
    stderr: int
    terminal: bool = False


class Engine(ABC):
    @abstractmethod
    def check_host(self) -> None:
        """Raise a Failure that says how to make this engine work here."""

    def why_no_shares(self) -> str:
        """Why its sandboxes cannot see this host's folders, such as "it runs in a cluster". Empty if they can."""
        return ""

    @abstractmethod
    def egress_listener(self, instance: str) -> socket.socket:
        """Where the instance's outgoing connections arrive, for the proxy."""

    @abstractmethod
    def ensure(self, instance: str, launch: Launch, log: Callable[[str], None]) -> None:
        """Have it run this launch: start it, push the settings that it reloads, or restart it."""

    @abstractmethod
    def publish(self, instance: str, name: str, text: str) -> None:
        """Put a file into its read-only VIEW folder, all at once, whether it runs or not. The agent is not told."""

    @abstractmethod
    def exit_code(self, instance: str) -> int | None:
        """None while the agent that `ensure` started still runs."""

    @abstractmethod
    def stop(self, instance: str) -> None:
        """Let the agent flush, and return once it is gone."""

    @abstractmethod
    def exec(self, instance: str, command: Sequence[str], streams: Streams) -> int | None:
        """Run a command beside the live agent. None if the instance is not running."""

    @abstractmethod
    def capture(self, instance: str, command: Sequence[str], timeout: float) -> Outcome | None:
        """Like `exec`, with no input and a bounded output."""

    @abstractmethod
    def dial(self, instance: str, port: int, timeout: float) -> socket.socket | None:
        """Connect to a port of its own loopback. None if it is not running, or nothing listens there."""

    @abstractmethod
    def rehearse(self, instance: str, launch: Launch, command: Sequence[str], timeout: float) -> Outcome:
        """Run a command with this launch's files, an empty home and no network. A running agent is not disturbed."""

    @abstractmethod
    def export_state(self, instance: str, paths: Sequence[str], sink: IO[bytes], since: float = 0) -> None:
        """Write these paths of its home as a tar stream. Files unchanged `since` then are only listed."""

    @abstractmethod
    def import_state(self, instance: str, replaced: Sequence[str], source: IO[bytes] | None) -> None:
        """Delete what matches these patterns in its home, then unpack the tar stream there."""

    @abstractmethod
    def copy_out(self, instance: str, path: str) -> AbstractContextManager[IO[bytes]]:
        """What `guest.transfer send` writes for this path of its home, whether it runs or not."""

    @abstractmethod
    def copy_in(self, instance: str, path: str, name: str, parcel: Iterable[bytes]) -> bytes:
        """Feed `guest.transfer receive`, whether it runs or not, and return its answer."""

    @abstractmethod
    def destroy(self, instance: str) -> None: ...
