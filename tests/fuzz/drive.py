"""Hands one target to atheris: `python -m tests.fuzz.drive NAME CORPUS [libFuzzer's flags]`."""

import hashlib
import sys
from pathlib import Path

import atheris

from tests import fuzz

name, corpus, *flags = sys.argv[1:]
# Portside imports some modules late, so the fuzzing too happens inside this block.
with atheris.instrument_imports(include=["portside"], enable_loader_override=False):
    target = fuzz.target(name)
    for seed in target.SEEDS:
        (Path(corpus) / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    mutator = {"custom_mutator": target.mutate} if hasattr(target, "mutate") else {}
    atheris.Setup([sys.argv[0], corpus, *flags], target.feed, **mutator)
    atheris.Fuzz()
