"""Runs each target in a process of its own, one after another, since libFuzzer ends the process that it runs in."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import fuzz

KEPT = Path(__file__).parents[2] / ".cache/fuzz"
# One input that takes longer or needs more is a fault, as an exception is.
SECONDS_AN_INPUT = 10
MEGABYTES = 2048
LOG_LINES = 40


def run(name, seconds):
    """Fuzz one target, print how it went, and return whether it held."""
    corpus, crashes, log = KEPT / name / "corpus", KEPT / name / "crashes", KEPT / name / "log"
    for folder in (corpus, crashes):
        folder.mkdir(parents=True, exist_ok=True)
    flags = [
        f"-max_total_time={seconds}",
        f"-timeout={SECONDS_AN_INPUT}",
        f"-rss_limit_mb={MEGABYTES}",
        f"-artifact_prefix={crashes}/",
        "-max_len=16384",
        "-print_final_stats=1",
    ]
    with tempfile.TemporaryDirectory() as scratch, log.open("wb") as output:
        homes = {"TMPDIR": scratch, "PORTSIDE_HOME": f"{scratch}/state", "PORTSIDE_CACHE": f"{scratch}/cache"}
        command = [sys.executable, "-m", "tests.fuzz.drive", name, corpus, *flags]
        code = subprocess.run(command, stdout=output, stderr=output, env=os.environ | homes).returncode
    said = log.read_text(errors="replace")
    if code == 0:
        inputs = re.findall(r"number_of_executed_units: (\d+)", said)[-1]
        edges = re.findall(r"cov: (\d+)", said)[-1]
        print(f"{name}: no fault in {int(inputs):,} inputs, which reached {int(edges):,} edges", flush=True)
        return True
    print(f"{name}: FAULT. The end of {log}:", *said.splitlines()[-LOG_LINES:], sep="\n  ", flush=True)
    for crash in re.findall(r"Test unit written to (\S+)", said):
        print(f"See it again: scripts/fuzz --replay {crash} {name}", flush=True)
    return False


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description="Fuzz Portside's parsers.")
    parser.add_argument("--seconds", type=int, default=60, metavar="N", help="for each target (default: 60)")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="feed this one input, without fuzzing")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(fuzz.NAMES)}")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(fuzz.NAMES)):
        parser.error(f"no target is called {unknown[0]}. Choose from: {', '.join(fuzz.NAMES)}")
    if options.seconds < 1:
        parser.error("--seconds must be 1 or more")
    if options.replay:
        if len(options.names) != 1 or not options.replay.is_file():
            parser.error("--replay takes a file that exists and the name of one target")
        fuzz.target(options.names[0]).feed(options.replay.read_bytes())
        print(f"{options.names[0]}: no fault")
        return 0
    held = [run(name, options.seconds) for name in options.names or fuzz.NAMES]
    return 0 if all(held) else 1


sys.exit(main())
