"""Fuzzing. A target is a module in `targets/` with `SEEDS: list[bytes]` and `feed(data)`, which raises on a fault."""

import importlib
from pathlib import Path

NAMES = sorted(path.stem for path in (Path(__file__).parent / "targets").glob("[!_]*.py"))


def target(name):
    return importlib.import_module(f"tests.fuzz.targets.{name}")
