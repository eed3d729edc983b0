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
from portside.domain.sandbox import EngineConfig
from portside.engines import guest_client, image_layout
from portside.engines.base import ExecStreams, ProcessEngine
from portside.engines.bubblewrap import args, remount_watcher, shares
from portside.engines.guest.frames import FramedSocket
from portside.engines.guest.furnish import sync_folder
from portside.engines.guest.safe_fs import remove_path
from portside.errors import Failure
from portside.files import make_private_dir, write_private
from portside.spec import HOME, PROXY_PORT, VIEW_DIR, CommandResult, LaunchSpec

_MAX_LINE_BYTES = 8192
_STATE_TIMEOUT = 3600


@dataclass
class _AgentProcess:
    process: subprocess.Popen[bytes]
    launch: LaunchSpec
    reader: threading.Thread


class BubblewrapEngine(ProcessEngine):
    def __init__(self, home: Path) -> None:
        self._home = home
        self._agents: dict[str, _AgentProcess] = {}

    def _instance_dir(self, instance: str) -> Path:
        return self._home / "instances" / instance

    def _build_args(self, instance: str | None) -> list[str]:
        home = make_private_dir(self._instance_dir(instance) / "home") if instance else None
        return args.build_base([self._home, Path.home()], home)

    def check_host(self) -> None:
        self._run_guest(None, ["export", "0"], subprocess.DEVNULL, subprocess.DEVNULL, host.explain_error)

    def listen_egress(self, instance: str) -> socket.socket:
        return sockets.listen(make_private_dir(self._instance_dir(instance) / "egress") / "proxy.sock")

    def ensure_agent(self, instance: str, launch: LaunchSpec, log: Callable[[str], None]) -> None:
        child = self._agents.get(instance)
        if child and child.process.poll() is None and not launch.needs_restart(child.launch):
            sync_folder(self._instance_dir(instance) / "settings", launch.settings)
            child.launch = launch
            return
        self.stop(instance)
        self._agents[instance] = self._start(instance, launch, log)

    def _start(self, instance: str, launch: LaunchSpec, log: Callable[[str], None]) -> _AgentProcess:
        """Call it from the main thread: --die-with-parent follows the thread, not the process."""
        folder = self._instance_dir(instance)
        with (
            self._lock_instance(instance) as lock,
            sockets.listen(folder / "door.sock") as door,
            shares.open_mounts(launch.shares, log) as shared,
        ):
            _write_settings(folder, launch)
            if launch.home_files:
                self.import_state(instance, [], _build_tar(launch.home_files))
            arguments = self._build_args(instance) + args.mount_agent(folder, launch.mounts) + shared.options
            arguments += [
                "--ro-bind",
                str(make_private_dir(folder / "egress")),
                image_layout.EGRESS_DIR,
                "--sync-fd",
                str(lock),
            ]
            arguments += ["--ro-bind", str(make_private_dir(folder / "view")), VIEW_DIR]
            own = [self._home, *(share.host_path for share in launch.shares.values())]
            process = subprocess.Popen(
                args.wrap_command([*arguments, *args.GUEST_OPTIONS], args.guest_command("init"), own),
                env=args.GUEST_ENV,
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
                "proxySocket": image_layout.PROXY_SOCKET,
            }
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps(order).encode() + b"\n")
            process.stdin.flush()
        reader = threading.Thread(target=_copy_lines, args=[process.stdout, log], daemon=True)
        reader.start()
        remount_watcher.start(process, shared, log)
        return _AgentProcess(process, launch, reader)

    @contextlib.contextmanager
    def _lock_instance(self, instance: str) -> Iterator[int]:
        """A running sandbox holds this lock, so an agent of a killed supervisor is gone before the next one starts."""
        lock = os.open(make_private_dir(self._instance_dir(instance)) / "running.lock", os.O_CREAT | os.O_RDONLY, 0o600)
        deadline = time.monotonic() + image_layout.STOP_TIMEOUT
        try:
            while not _try_lock(lock):
                if time.monotonic() > deadline:
                    raise Failure("The sandbox's last agent has not ended.", "Wait a moment, then try again.")
                time.sleep(0.02)
            yield lock
        finally:
            os.close(lock)

    def publish_view(self, instance: str, name: str, text: str) -> None:
        write_private(make_private_dir(self._instance_dir(instance) / "view") / name, text.encode())

    def poll(self, instance: str) -> int | None:
        return self._agents[instance].process.poll()

    def stop(self, instance: str) -> None:
        if child := self._agents.pop(instance, None):
            assert child.process.stdin
            with contextlib.suppress(BrokenPipeError):
                child.process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(image_layout.STOP_TIMEOUT)
            child.process.kill()
            child.process.wait()
            child.reader.join(5)
        if self._instance_dir(instance).is_dir():
            with self._lock_instance(instance):
                (self._instance_dir(instance) / "door.sock").unlink(missing_ok=True)

    def exec(self, instance: str, command: Sequence[str], streams: ExecStreams) -> int | None:
        if (door := sockets.connect(self._instance_dir(instance) / "door.sock", None)) is None:
            return None
        with door:
            return guest_client.attach(FramedSocket(door), command, streams)

    def capture(self, instance: str, command: Sequence[str], timeout: float) -> CommandResult | None:
        if (door := sockets.connect(self._instance_dir(instance) / "door.sock", timeout)) is None:
            return None
        with door:
            return guest_client.capture(FramedSocket(door), command, timeout)

    def connect(self, instance: str, port: int, timeout: float) -> socket.socket | None:
        door = sockets.connect(self._instance_dir(instance) / "door.sock", timeout)
        return guest_client.connect(door, port) if door else None

    def run_isolated(self, instance: str, launch: LaunchSpec, command: Sequence[str], timeout: float) -> CommandResult:
        folder = self._instance_dir(instance) / "rehearsal"
        remove_path(folder)
        _write_settings(folder, launch)
        for name, text in launch.home_files.items():
            write_private(make_private_dir((folder / "home" / name).parent) / Path(name).name, text.encode())
        arguments = args.build_base([self._home, Path.home()], make_private_dir(folder / "home"))
        arguments += [*args.mount_agent(folder, launch.mounts), "--chdir", HOME, "--remount-ro", "/"]
        arguments = args.wrap_command(arguments, command, [self._home])
        try:
            done = subprocess.run(
                arguments, env=launch.environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return guest_client.timeout_result(timeout)
        finally:
            remove_path(folder)
        return CommandResult(
            done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        )

    def export_state(self, instance: str, paths: Sequence[str], sink: IO[bytes], since: float = 0) -> None:
        self._run_guest(
            instance, ["export", str(since), *paths], subprocess.DEVNULL, sink, guest_client.explain_state_error
        )

    def export_home(self, instance: str, rules: str, sink: IO[bytes]) -> None:
        self._run_guest(instance, [rules], subprocess.DEVNULL, sink, guest_client.explain_state_error, "backup")

    def import_state(self, instance: str, replaced: Sequence[str], source: IO[bytes] | None) -> None:
        # A sandbox that never ran has nothing to delete, and its host may have no bubblewrap.
        if source or (self._instance_dir(instance) / "home").is_dir():
            stdin = source or subprocess.DEVNULL
            self._run_guest(
                instance, ["import", *replaced], stdin, subprocess.DEVNULL, guest_client.explain_state_error
            )

    def _run_guest(
        self,
        instance: str | None,
        arguments: list[str],
        stdin: IO[bytes] | int,
        stdout: IO[bytes] | int,
        explain: Callable[[str], Failure],
        program: str = "state",
    ) -> None:
        command = self._build_args(instance) + args.build_guest_args(program) + arguments
        try:
            done = subprocess.run(
                command,
                env=args.GUEST_ENV,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                timeout=_STATE_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise explain("it timed out") from None
        if done.returncode:
            raise explain(guest_client.last_line(done.stderr))

    @contextlib.contextmanager
    def copy_out(self, instance: str, path: str) -> Iterator[IO[bytes]]:
        with self._open_transfer(instance, "send", path) as (_, output):
            yield output

    def copy_in(self, instance: str, path: str, name: str, chunks: Iterable[bytes]) -> bytes:
        with self._open_transfer(instance, "receive", path, name) as (feed, output):
            # It stops reading at the first problem, which its answer then names.
            with contextlib.suppress(BrokenPipeError):
                feed.writelines(chunks)
                feed.close()
            return output.read()

    @contextlib.contextmanager
    def _open_transfer(self, instance: str, *arguments: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        command = [*self._build_args(instance), *args.build_guest_args("transfer"), *arguments]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, env=args.GUEST_ENV, stdin=pipe, stdout=pipe, stderr=pipe)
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
                raise host.explain_error(words)

    def destroy(self, instance: str) -> None:
        self.stop(instance)
        remove_path(self._instance_dir(instance))


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _write_settings(folder: Path, launch: LaunchSpec) -> None:
    sync_folder(folder / "etc", args.ETC_CONTENTS)
    sync_folder(folder / "settings", launch.settings)


def _build_tar(files: Mapping[str, str]) -> IO[bytes]:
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
        while line := output.readline(_MAX_LINE_BYTES):
            log(line.decode(errors="replace").rstrip())


def open_engine(_engine_id: str, home: Path, _config: EngineConfig) -> BubblewrapEngine:
    return BubblewrapEngine(home)
