"""The interface that every engine implements. It exposes no process id and no host path."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

from portside.domain.limits import Resource
from portside.errors import UsageError
from portside.spec import CommandResult, LaunchSpec, SharedFolder

if TYPE_CHECKING:
    from portside.engines.image.store import ImageStore


@dataclass(frozen=True)
class ExecStreams:
    """File descriptors for `exec`. With `terminal`, the command gets a terminal of its own inside."""

    stdin: int
    stdout: int
    stderr: int
    terminal: bool = False


@dataclass(frozen=True)
class ImageSpec:
    """What an image holds besides Portside. With no agent, it serves only to hold a home's files."""

    agent: str = ""
    version: str = ""
    channels: tuple[str, ...] = ()
    # What to take from this host: the package and metadata of an agent that is not built in, and a named build.
    packages: tuple[Path, ...] = ()
    cache_folders: tuple[Path, ...] = ()
    # What the image's own package manager installs: these names, and Chromium.
    system_packages: tuple[str, ...] = ()
    browser: bool = False


@dataclass(frozen=True)
class BuildOptions:
    """How a build reaches the package registries, and where it reports its progress."""

    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_bundle: str = field(default="", repr=False)
    report: Callable[[str], None] = lambda _: None


@dataclass(frozen=True)
class InstanceStatus:
    """An engine's view of an instance. `stuck` means that the user must act, as when an image cannot be pulled."""

    agent: Literal["absent", "starting", "running", "restarting", "stuck"]
    proxy_up: bool = False
    # The restarts since `ensure_agent` last created the instance, and the agent's last exit code.
    restarts: int = 0
    exit_code: int | None = None
    reason: str = ""
    # Whether the agent last ended because it passed its memory limit.
    out_of_memory: bool = False


@dataclass(frozen=True)
class LimitState:
    """How one limit of a running instance is enforced, as read back from the kernel or the engine."""

    enforced_by: Literal["cgroup", "rlimit", "affinity", "supervisor", "none"]
    # The value in force, if it was read back, and the present use, if it is known. Both are bytes, cores or a count.
    limit: float | None = None
    used: float | None = None
    # A sentence for the user, such as why nothing enforces the limit and what would.
    note: str = ""


@dataclass(frozen=True)
class HomeUsage:
    size: int
    files: int


@dataclass(frozen=True)
class DiskSpace:
    """The disk that holds an instance's home. A disk with no limit on files reports 0 for both counts."""

    total_bytes: int
    free_bytes: int
    total_files: int = 0
    free_files: int = 0

    @classmethod
    def read(cls, folder: Path) -> "DiskSpace":
        disk = os.statvfs(folder)
        return cls(disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize, disk.f_files, disk.f_favail)


@dataclass(frozen=True)
class LogLine:
    at: float
    source: Literal["agent", "proxy"]
    text: str


@dataclass(frozen=True)
class EngineResource:
    """A container, pod, volume or other object that carries this Portside's labels."""

    instance: str
    role: Literal["agent", "proxy", "storage", "other"]
    # Its name in the engine's own tools.
    name: str
    # The command that would remove it.
    remove_command: str


class Engine(ABC):
    """Runs sandboxes, each as an instance. The defaults suit an engine whose instances are processes on this host."""

    # Whether the agent is installed into an image, and not into this host's cache.
    uses_images = False
    # Whether the engine keeps agent and proxy running when their supervisor is gone.
    keeps_running = False

    def resolve_settings(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the settings to store for a sandbox, from its own and the user's variables. They hold no secret."""
        return {}

    @abstractmethod
    def check_host(self) -> None:
        """Raise a Failure that says how to make this engine work here."""

    def uses_host_memory(self) -> bool:
        """Return True if sandboxes run directly on this host, and not in a virtual machine or elsewhere."""
        return True

    def require_memory(self, agent_name: str, needed_mb: int) -> None:  # noqa: B027
        """Raise a Failure if the engine's virtual or remote machine has too little memory for the agent."""

    def explain_no_shares(self) -> str:
        """Return why sandboxes cannot see this host's folders, such as "it runs in a cluster". Empty if they can."""
        return ""

    def explain_unshareable(self, share: SharedFolder, others: Iterable[SharedFolder]) -> str:
        """Return why this folder cannot be shared beside the others. Empty if it can."""
        return self.explain_no_shares()

    def explain_no_loopback(self) -> str:
        """Return why the proxy cannot reach a server on this host's loopback. Empty if it can."""
        return self.explain_no_shares()

    def explain_no_logins(self) -> str:
        """Return why the proxy cannot keep a login, whose tokens change as it runs. Empty if it can."""
        return ""

    def find_isolation_gap(self) -> str:
        """Test whether an agent could bypass its proxy, and return how. Empty if it cannot."""
        return ""

    def find_image(self, spec: ImageSpec) -> str:
        """Return the image's name if it is ready to run. Otherwise empty."""
        return ""

    def build_image(self, spec: ImageSpec, options: BuildOptions) -> str:
        """Build what is missing of the image, and return its name."""
        return ""

    def list_stages(self, spec: ImageSpec) -> list[str]:
        """Return the names of the image and of the stages that it is built from. This does not ask the engine."""
        return []

    def open_image_store(self) -> "ImageStore | None":
        """Return the engine's own images. None if it has none, or pulls them from a registry."""
        return None

    def build_manifests(self, instance: str, launch: LaunchSpec) -> list[dict[str, Any]]:
        """Return what the engine would apply for this launch, with no secret value."""
        raise UsageError("This sandbox's engine has no manifests.", "They are for `--engine kubernetes`.")

    def may_hold_leftovers(self) -> bool:
        """Return False if the engine cannot hold anything of earlier sandboxes. This starts no program."""
        return True

    def list_resources(self) -> list[EngineResource]:
        return []

    def get_status(self, instance: str) -> InstanceStatus | None:
        """Return the engine's own view of the instance. None if only the supervisor has one."""
        return None

    def inspect_limits(self, instance: str) -> Mapping[Resource, LimitState]:
        """Return how memory, cpus and processes are limited. It is empty if the instance is not running."""
        return {}

    def explain_no_disk_watch(self) -> str:
        """Return why `read_disk_space` cannot work, such as "its volume is in a cluster". Empty if it can."""
        return "its home is not on a disk of this host"

    def read_disk_space(self, instance: str) -> DiskSpace | None:
        """Return the space on the home's disk, or None. The supervisor calls this often, so it starts no process."""
        return None

    def measure_open_files(self, instance: str) -> Mapping[int, int]:
        """Return the size of each file that the instance is writing on its home's disk, by inode, if that is known."""
        return {}

    @abstractmethod
    def measure_home(self, instance: str) -> HomeUsage:
        """Walk the agent's home, whether the agent runs or not. A large home takes long."""

    def apply_policy(self, instance: str, policy: bytes) -> None:  # noqa: B027
        """Give the policy to a proxy that the engine runs. Any other proxy gets it from its supervisor."""

    def connect_proxy_control(self, instance: str) -> socket.socket | None:
        """Connect to the proxy's control socket. None if the engine is running no proxy."""
        return None

    def read_logs(self, instance: str, after: float) -> list[LogLine]:
        """Return the newest lines that the engine has kept of agent and proxy since that time, oldest first."""
        return []

    def shut_down(self, instance: str) -> None:
        """Stop the agent and the proxy, so that no reboot brings them back. Keep the home, and delete the secrets."""
        self.stop(instance)

    @abstractmethod
    def publish_view(self, instance: str, name: str, text: str) -> None:
        """Write a file atomically into the instance's read-only VIEW_DIR, whether the agent runs or not."""

    @abstractmethod
    def stop(self, instance: str) -> None:
        """Stop the agent gracefully, and return once it has exited. Its home stays."""

    @abstractmethod
    def exec(self, instance: str, command: Sequence[str], streams: ExecStreams) -> int | None:
        """Run a command beside the live agent. None if the instance is not running."""

    @abstractmethod
    def capture(self, instance: str, command: Sequence[str], timeout: float) -> CommandResult | None:
        """Like `exec`, with no input and a bounded output."""

    @abstractmethod
    def connect(self, instance: str, port: int, timeout: float) -> socket.socket | None:
        """Connect to a port on the instance's loopback. None if it is not running, or nothing listens there."""

    @abstractmethod
    def run_isolated(
        self, instance: str, launch: LaunchSpec, command: Sequence[str], timeout: float, *, home: bool = False
    ) -> CommandResult:
        """Run a command with this launch's files, an empty home and no network. A running agent is not disturbed.

        With `home`, the command has the agent's own home instead, and the agent must be stopped.
        """

    @abstractmethod
    def export_state(self, instance: str, paths: Sequence[str], sink: IO[bytes], since: float = 0) -> None:
        """Write these paths of the agent's home as a tar stream. A file not changed after `since` is only listed."""

    @abstractmethod
    def export_home(self, instance: str, rules: str, sink: IO[bytes]) -> None:
        """Write the agent's home as a backup's records (see `guest.backup`), whether the agent runs or not."""

    @abstractmethod
    def import_state(self, instance: str, replaced: Sequence[str], source: IO[bytes] | None) -> None:
        """Delete what matches these patterns in the agent's home, then unpack the tar stream there."""

    @abstractmethod
    def copy_out(self, instance: str, path: str) -> AbstractContextManager[IO[bytes]]:
        """Open a copy stream of this path in the agent's home (see `guest.transfer`), whether the agent runs or not."""

    @abstractmethod
    def copy_in(self, instance: str, path: str, name: str, chunks: Iterable[bytes]) -> bytes:
        """Unpack a copy stream into the agent's home, whether the agent runs or not, and return the guest's reply."""

    @abstractmethod
    def destroy(self, instance: str) -> None: ...


class ProcessEngine(Engine):
    """An engine whose sandboxes are children of their supervisors, which run the proxy and restart the agent."""

    @abstractmethod
    def listen_egress(self, instance: str) -> socket.socket:
        """Return the listening socket on which the proxy receives the instance's outgoing connections."""

    @abstractmethod
    def ensure_agent(self, instance: str, launch: LaunchSpec, log: Callable[[str], None]) -> None:
        """Make the agent run this launch: start it, write the settings that it reloads, or restart it."""

    @abstractmethod
    def poll(self, instance: str) -> int | None:
        """Return the agent's exit code, or None while it still runs."""

    @abstractmethod
    def find_exceeded_limit(self, instance: str) -> Resource | None:
        """Return the limit that the agent has passed, or has died of. It is cheap enough to call at every pass."""

    @abstractmethod
    def kill(self, instance: str) -> None:
        """End the sandbox at once, for an agent that would do harm while it stops gracefully."""


class ManagedEngine(Engine):
    """An engine that itself runs and restarts the agent and the proxy, so that they outlive their supervisor.

    An instance is found by its label, so each method can be run again after a crash. If the engine is unreachable,
    every method raises EngineUnreachable.
    """

    uses_images = keeps_running = True

    def needs_remount(self, instance: str) -> bool:
        """Return True if the host replaced a read-only file of a share, so that `ensure_agent` has to run again."""
        return False

    @abstractmethod
    def apply_policy(self, instance: str, policy: bytes) -> None:
        """Start the proxy if needed, and return once the policy is in force and would survive the proxy's restart."""

    @abstractmethod
    def ensure_agent(self, instance: str, launch: LaunchSpec) -> None:
        """Keep, reload or replace the agent, so that it runs this launch. Call `apply_policy` first."""

    @abstractmethod
    def get_status(self, instance: str) -> InstanceStatus: ...
