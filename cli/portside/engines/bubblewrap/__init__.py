"""Sandboxes as Linux namespaces, each a child of its supervisor."""

import contextlib
import fcntl
import io
import json
import os
import socket
import subprocess
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from portside import sockets
from portside.bwrap import host
from portside.engines import layout, remote
from portside.engines.base import ChildEngine, Streams
from portside.engines.bubblewrap import remounting, shares, walls
from portside.engines.guest.folders import remove_path
from portside.engines.guest.frames import Wire
from portside.engines.guest.furnish import mirror
from portside.errors import Failure
from portside.files import private_folder, write_private
from portside.plan.sandbox import Placement
from portside.spec import HOME, PROXY_PORT, VIEW, Launch, Outcome

_LONGEST_LINE = 8192
_STATE_SECONDS = 3600


@dataclass
class _Child:
    process: subprocess.Popen[bytes]
    launch: Launch
    reader: threading.Thread


class Bubblewrap(ChildEngine):
    def __init__(self, home: Path) -> None:
        self._home = home
        self._children: dict[str, _Child] = {}

    def _folder(self, instance: str) -> Path:
        return self._home / "instances" / instance

    def _walls(self, instance: str | None) -> list[str]:
        home = private_folder(self._folder(instance) / "home") if instance else None
        return walls.walls([self._home, Path.home()], home)

    def check_host(self) -> None:
        self._guest_state(None, ["export", "0"], subprocess.DEVNULL, subprocess.DEVNULL, host.refusal)

    def egress_listener(self, instance: str) -> socket.socket:
        return sockets.listen(private_folder(self._folder(instance) / "egress") / "proxy.sock")

    def ensure(self, instance: str, launch: Launch, log: Callable[[str], None]) -> None:
        child = self._children.get(instance)
        if child and child.process.poll() is None and not launch.needs_restart(child.launch):
            mirror(self._folder(instance) / "settings", launch.settings)
            child.launch = launch
            return
        self.stop(instance)
        self._children[instance] = self._start(instance, launch, log)

    def _start(self, instance: str, launch: Launch, log: Callable[[str], None]) -> _Child:
        """Call it from the main thread: --die-with-parent follows the thread, not the process."""
        folder = self._folder(instance)
        with (
            self._vacant(instance) as lock,
            sockets.listen(folder / "door.sock") as door,
            shares.opened(launch.shares, log) as shared,
        ):
            _furnish(folder, launch)
            if launch.home_files:
                self.import_state(instance, [], _archive(launch.home_files))
            arguments = self._walls(instance) + walls.furnishings(folder, launch.mounts) + shared.options
            arguments += ["--ro-bind", str(private_folder(folder / "egress")), layout.EGRESS, "--sync-fd", str(lock)]
            arguments += ["--ro-bind", str(private_folder(folder / "view")), VIEW]
            own = [self._home, *(share.outside for share in launch.shares.values())]
            process = subprocess.Popen(
                walls.for_agent([*arguments, *walls.GUEST_OPTIONS], walls.guest_command("init"), own),
                env=walls.GUEST_VARIABLES,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # The door is made out here, so the sandbox has no folder in which to plant another socket.
                pass_fds=[lock, door.fileno(), *shared.descriptors],
                start_new_session=True,
            )
            order = {
                "command": launch.command,
                "environment": dict(launch.environment),
                "door": door.fileno(),
                "proxyPort": PROXY_PORT,
                "proxySocket": layout.PROXY_SOCKET,
            }
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps(order).encode() + b"\n")
            process.stdin.flush()
        reader = threading.Thread(target=_copy_lines, args=[process.stdout, log], daemon=True)
        reader.start()
        remounting.watch(process, shared, log)
        return _Child(process, launch, reader)

    @contextlib.contextmanager
    def _vacant(self, instance: str) -> Iterator[int]:
        """A running sandbox holds this lock, so an agent of a killed supervisor is gone before the next one starts."""
        lock = os.open(private_folder(self._folder(instance)) / "running.lock", os.O_CREAT | os.O_RDONLY, 0o600)
        deadline = time.monotonic() + layout.FLUSH_SECONDS
        try:
            while not _try_lock(lock):
                if time.monotonic() > deadline:
                    raise Failure("The sandbox's last agent has not ended.", "Wait a moment, then try again.")
                time.sleep(0.02)
            yield lock
        finally:
            os.close(lock)

    def publish(self, instance: str, name: str, text: str) -> None:
        write_private(private_folder(self._folder(instance) / "view") / name, text.encode())

    def exit_code(self, instance: str) -> int | None:
        return self._children[instance].process.poll()

    def stop(self, instance: str) -> None:
        if child := self._children.pop(instance, None):
            assert child.process.stdin
            with contextlib.suppress(BrokenPipeError):
                child.process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(layout.FLUSH_SECONDS)
            child.process.kill()
            child.process.wait()
            child.reader.join(5)
        if self._folder(instance).is_dir():
            with self._vacant(instance):
                (self._folder(instance) / "door.sock").unlink(missing_ok=True)

    def exec(self, instance: str, command: Sequence[str], streams: Streams) -> int | None:
        if (door := sockets.connect(self._folder(instance) / "door.sock", None)) is None:
            return None
        with door:
            return remote.attach(Wire(door), command, streams)

    def capture(self, instance: str, command: Sequence[str], timeout: float) -> Outcome | None:
        if (door := sockets.connect(self._folder(instance) / "door.sock", timeout)) is None:
            return None
        with door:
            return remote.capture(Wire(door), command, timeout)

    def dial(self, instance: str, port: int, timeout: float) -> socket.socket | None:
        door = sockets.connect(self._folder(instance) / "door.sock", timeout)
        return remote.dial(door, port) if door else None

    def rehearse(self, instance: str, launch: Launch, command: Sequence[str], timeout: float) -> Outcome:
        folder = self._folder(instance) / "rehearsal"
        remove_path(folder)
        _furnish(folder, launch)
        for name, text in launch.home_files.items():
            write_private(private_folder((folder / "home" / name).parent) / Path(name).name, text.encode())
        arguments = walls.walls([self._home, Path.home()], private_folder(folder / "home"))
        arguments += [*walls.furnishings(folder, launch.mounts), "--chdir", HOME, "--remount-ro", "/"]
        arguments = walls.for_agent(arguments, command, [self._home])
        try:
            done = subprocess.run(
                arguments, env=launch.environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return remote.unanswered(timeout)
        finally:
            remove_path(folder)
        return Outcome(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))

    def export_state(self, instance: str, paths: Sequence[str], sink: IO[bytes], since: float = 0) -> None:
        self._guest_state(instance, ["export", str(since), *paths], subprocess.DEVNULL, sink, remote.state_failure)

    def export_home(self, instance: str, rules: str, sink: IO[bytes]) -> None:
        self._guest_state(instance, [rules], subprocess.DEVNULL, sink, remote.state_failure, "backup")

    def import_state(self, instance: str, replaced: Sequence[str], source: IO[bytes] | None) -> None:
        # A sandbox that never ran has nothing to delete, and its host may have no bubblewrap.
        if source or (self._folder(instance) / "home").is_dir():
            stdin = source or subprocess.DEVNULL
            self._guest_state(instance, ["import", *replaced], stdin, subprocess.DEVNULL, remote.state_failure)

    def _guest_state(
        self,
        instance: str | None,
        arguments: list[str],
        stdin: IO[bytes] | int,
        stdout: IO[bytes] | int,
        explain: Callable[[str], Failure],
        program: str = "state",
    ) -> None:
        command = self._walls(instance) + walls.guest_program(program) + arguments
        try:
            done = subprocess.run(
                command,
                env=walls.GUEST_VARIABLES,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                timeout=_STATE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise explain("it timed out") from None
        if done.returncode:
            raise explain(remote.last_line(done.stderr))

    @contextlib.contextmanager
    def copy_out(self, instance: str, path: str) -> Iterator[IO[bytes]]:
        with self._transfer(instance, "send", path) as (_, output):
            yield output

    def copy_in(self, instance: str, path: str, name: str, parcel: Iterable[bytes]) -> bytes:
        with self._transfer(instance, "receive", path, name) as (feed, output):
            # It stops reading at the first problem, which its answer then names.
            with contextlib.suppress(BrokenPipeError):
                feed.writelines(parcel)
                feed.close()
            return output.read()

    @contextlib.contextmanager
    def _transfer(self, instance: str, *arguments: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        command = [*self._walls(instance), *walls.guest_program("transfer"), *arguments]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, env=walls.GUEST_VARIABLES, stdin=pipe, stdout=pipe, stderr=pipe)
        assert process.stdin and process.stdout and process.stderr
        try:
            yield process.stdin, process.stdout
        finally:
            for stream in (process.stdin, process.stdout):
                with contextlib.suppress(BrokenPipeError):
                    stream.close()
            # With its pipes closed it ends by itself, and takes a half-written file with it.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()
            process.wait()
            with process.stderr:
                words = process.stderr.read().decode(errors="replace").strip()
            if words.startswith("bwrap:"):
                raise host.refusal(words)

    def destroy(self, instance: str) -> None:
        self.stop(instance)
        remove_path(self._folder(instance))


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _furnish(folder: Path, launch: Launch) -> None:
    mirror(folder / "etc", walls.OWN_SETTINGS)
    mirror(folder / "settings", launch.settings)


def _archive(files: Mapping[str, str]) -> IO[bytes]:
    stream = tempfile.TemporaryFile()  # noqa: SIM115
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.mtime = len(text.encode()), 0o600, time.time()
            archive.addfile(entry, io.BytesIO(text.encode()))
    stream.seek(0)
    return stream


def _copy_lines(output: IO[bytes], log: Callable[[str], None]) -> None:
    with output:
        while line := output.readline(_LONGEST_LINE):
            log(line.decode(errors="replace").rstrip())


def open_engine(_engine_id: str, home: Path, _placement: Placement) -> Bubblewrap:
    return Bubblewrap(home)
