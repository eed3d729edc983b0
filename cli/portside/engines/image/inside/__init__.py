"""The steps that run as root in a build's container. They start with the standard library alone."""

import subprocess
from pathlib import Path

# Holds all that a step is given, with its HOME and TMPDIR. It is gone before the container is committed.
BENCH = Path("/tmp/portside-build")
MARK = "portside-build:"


def note(kind: str, text: str = "") -> None:
    print(f"\n{MARK} {kind} {' '.join(text.split())}", flush=True)


def run(*command: str | Path) -> None:
    if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
        raise SystemExit(1)
