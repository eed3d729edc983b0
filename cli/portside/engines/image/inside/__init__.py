"""The steps that run as root in a build's container. They start with the standard library alone."""

import subprocess
from pathlib import Path

# Holds all that a step is given, with its HOME and TMPDIR. It is gone before the container is committed.
BUILD_DIR = Path("/tmp/portside-build")
LOG_PREFIX = "portside-build:"


def emit(kind: str, text: str = "") -> None:
    print(f"\n{LOG_PREFIX} {kind} {' '.join(text.split())}", flush=True)


def run(*command: str | Path) -> None:
    if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
        raise SystemExit(1)
