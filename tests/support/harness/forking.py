"""Runs the installed command many times and imports it once: a fork for each line of JSON on stdin.

Each argument is `module:NAME=number`, and sets that constant, so that a test need not sit out a patience.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import sys
from pathlib import Path

from portside.engines.syscalls import create_memfd, open_pidfd

PORTSIDE = str(Path(sys.executable).with_name("portside"))


def stage(kind, stream=""):
    """As a shell would leave things after `>/dev/full`, `| true`, `>&-`, or `rmdir .`."""
    if kind == "homeless":
        Path("gone").mkdir()
        os.chdir("gone")
        Path.cwd().rmdir()
        return
    descriptor = getattr(sys, stream).fileno()
    if kind == "closed":
        os.close(descriptor)
        setattr(sys, stream, None)
    elif kind == "full":
        os.dup2(os.open("/dev/full", os.O_WRONLY), descriptor)
    else:
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, descriptor)


def become(order, outputs):
    os.environ.clear()
    os.environ.update(order["environment"])
    for descriptor, source in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(source, descriptor)
    for fault in order["faults"]:
        stage(*fault.split())
    sys.argv = [PORTSIDE, *order["arguments"]]
    runpy.run_path(PORTSIDE, run_name="__main__")


for package in ("commands", "flows", "doctor", "legacy"):
    for module in pkgutil.walk_packages(
        importlib.import_module(f"portside.{package}").__path__, f"portside.{package}."
    ):
        importlib.import_module(module.name)
for name in ("aiohttp", "jsonschema", "sqlite_utils"):
    importlib.import_module(name)
for setting in sys.argv[1:]:
    module, _, assignment = setting.partition(":")
    name, _, value = assignment.partition("=")
    assert hasattr(importlib.import_module(module), name), setting
    setattr(sys.modules[module], name, float(value))
gc.freeze()

while line := sys.stdin.readline():
    order, outputs = json.loads(line), [create_memfd("out"), create_memfd("err")]
    if (child := os.fork()) == 0:
        become(order, outputs)
        sys.exit()
    ending = open_pidfd(child)
    if not select.select([ending], [], [], order["patience"])[0]:
        os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(json.dumps([code, *(os.pread(each, 1 << 24, 0).decode(errors="replace") for each in outputs)]), flush=True)
    for descriptor in (ending, *outputs):
        os.close(descriptor)
