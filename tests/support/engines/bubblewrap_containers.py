"""The two primitives of an ImageEngine over bubblewrap, laid out as an image is.

As in a cluster, closing a stream never reaches its command as an end of input.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import portside
from portside import sockets
from portside.engines import guest, image_layout
from portside.engines.base import InstanceStatus
from portside.engines.bubblewrap import args
from portside.engines.managed import ImageEngine
from portside.spec import SETTINGS_DIR

# Stands for the engine's own `exec`: it starts each command that is sent to a socket, on that connection.
_EXEC = """
import json, os, socket, subprocess, sys, threading
def attend(caller):
    command = json.loads(caller.recv(65536))
    caller.sendall(b"!")
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=caller, bufsize=0)
    def feed():
        try:
            while data := caller.recv(65536):
                process.stdin.write(data)
        except OSError:
            pass
    threading.Thread(target=feed, daemon=True).start()
    process.wait()
    caller.shutdown(socket.SHUT_RDWR)
listener = socket.socket(fileno=int(sys.argv[1]))
while True:
    threading.Thread(target=attend, args=[listener.accept()[0]]).start()
"""
_PORTSIDE = (sys.prefix, sys.base_prefix, str(Path(portside.__file__).parent.parent))


class Boxes(ImageEngine):
    def __init__(self, folder, *, sidecar=False):
        super().__init__(folder)
        self.folder, self.sidecar, self.running, self.passed = folder, sidecar, {}, 0

    def volume(self, inside):
        outside = self.folder / inside.strip("/").replace("/", "-")
        outside.mkdir(exist_ok=True)
        return outside

    def _box(self, *, home, writable=(), read_only=(), more=()):
        arguments = [*args.build_base([], self.volume("home") if home else None), *more]
        # An image's Python finds its library with no variable's help.
        arguments += ["--ro-bind", sys.base_prefix, sys.base_prefix]
        for option, folders in (("--bind", writable), ("--ro-bind", read_only)):
            arguments += [word for inside in folders for word in (option, str(self.volume(inside)), inside)]
        return [*arguments, "--ro-bind", guest.__path__[0], f"{image_layout.LIBRARY_DIR}/guest", "--remount-ro", "/"]

    def start(self, role, command, variables=None, *, network=False, **mounts):
        more = ["--as-pid-1", *(["--share-net"] if network else [])]
        if command[0] == image_layout.PORTSIDE_PYTHON:
            command = [sys.executable, *command[1:]]
            more += [word for folder in _PORTSIDE for word in ("--ro-bind", folder, folder)]
        box = self._box(home=role == "agent", more=more, **mounts)
        info_read, info_write = os.pipe()
        with sockets.listen(self.folder / f"{role}.sock") as listener, (self.folder / f"{role}.log").open("ab") as log:
            script = f'{image_layout.GUEST_PYTHON} -ISc "$0" {listener.fileno()} & exec "$@"'
            process = subprocess.Popen(
                [*box, "--info-fd", str(info_write), "/bin/sh", "-c", script, _EXEC, *command],
                env=args.GUEST_ENV | (variables or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno(), info_write],
            )
        os.close(info_write)
        with os.fdopen(info_read) as info:
            self.running[role] = process, json.load(info)["child-pid"]

    def end(self, role, how=signal.SIGTERM):
        process, first = self.running.pop(role)
        if process.poll() is None:
            os.kill(first, how)
        return process.wait(20)

    def close(self):
        for role in list(self.running):
            self.end(role, signal.SIGKILL)

    def log(self, role):
        return (self.folder / f"{role}.log").read_text()

    def open_exec(self, instance, role, command):
        role = "proxy" if role == "files" and not self.sidecar else role
        if role not in self.running or not (stream := sockets.connect(self.folder / f"{role}.sock", 20)):
            return None
        with contextlib.suppress(ConnectionError):
            stream.sendall(json.dumps(command).encode())
            stream.recv(1)
        return stream

    @contextlib.contextmanager
    def open_ephemeral(self, instance, command, *, home):
        self.passed += 1
        ours, theirs = socket.socketpair()
        with theirs:
            box = self._box(home=home, more=["--tmpfs", SETTINGS_DIR])
            process = subprocess.Popen([*box, *command], env=args.GUEST_ENV, stdin=theirs, stdout=theirs)
        self.running["passing"] = process, process.pid
        try:
            yield ours
        finally:
            ours.close()
            del self.running["passing"]
            process.wait(20)

    def get_status(self, instance):
        return InstanceStatus("running" if "agent" in self.running else "absent", "proxy" in self.running)


# Making, finding and removing things is each real engine's part.
Boxes.__abstractmethods__ = frozenset()
