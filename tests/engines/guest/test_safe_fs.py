"""The programs that work in the agent's home, run with no sandbox, beside a shared folder."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from portside.engines import guest
from portside.engines.bubblewrap import args

CANARY = b"the user's own"
# Runs a program, and lets the agent have its turn just before the Nth thing that the program does to the disk.
RACE = """
import os, runpy, sys
turn, swap = int(sys.argv.pop(1)), sys.argv.pop(1)
module = f"guest.{sys.argv.pop(1)}"
def later(call):
    def counted(*arguments, **options):
        global turn
        turn -= 1
        if turn == 0:
            os.system(swap)
        return call(*arguments, **options)
    return counted
__import__(module); del sys.modules[module]
for name in ("open", "lstat", "listdir", "readlink", "unlink", "mkdir", "rmdir", "chmod"):
    setattr(os, name, later(getattr(os, name)))
runpy.run_module(module, run_name="__main__")
"""
SWAPS = {
    "parent": "mv own old; ln -s ../shared own",
    "folder": "mv own/state old; ln -s ../../shared/state own/state",
    "file": "ln -sf ../../../shared/state/db own/state/db",
    "pipe": "rm own/state/db; mkfifo own/state/db",
}


def archive_of(name):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return stream.getvalue()


COPY_STREAM = b"""{"kind": "start", "total": 0}
{"kind": "file", "name": "", "mode": 384, "mtime": 0}
{"kind": "close"}
{"kind": "end"}
"""
WORK = {
    "export": (["state", "export", "0", "own/state"], b""),
    "import": (["state", "import", "own/state"], archive_of("own/state/db")),
    "send": (["transfer", "send", "own/state"], b""),
    "receive": (["transfer", "receive", "own/state", "db"], COPY_STREAM),
}


def run(top, arguments, stdin, turn=0, swap=""):
    for name, content in (("home/own", b"its own"), ("shared", CANARY)):
        (top / name / "state").mkdir(parents=True)
        (top / name / "state/db").write_bytes(content)
    command = [sys.executable, "-SB", "-c", RACE, str(turn), f"cd; touch ../swapped; ({swap}) 2>&-", *arguments]
    variables = {"HOME": str(top / "home"), "PATH": os.defpath, "PYTHONPATH": str(Path(guest.__path__[0]).parent)}
    done = subprocess.run(command, input=stdin, env=variables, capture_output=True, timeout=60)
    assert {path.name: path.read_bytes() for path in (top / "shared/state").iterdir()} == {"db": CANARY}
    assert CANARY not in done.stdout
    return done


@pytest.mark.long
@pytest.mark.parametrize("work", WORK)
def test_nothing_that_is_swapped_in_at_any_moment_leads_out_or_blocks(tmp_path, long, work):
    for kind in SWAPS if long else ["pipe" if work == "export" else "parent"]:
        for turn in range(1, 1000):
            run(top := tmp_path / f"{kind}-{turn}", *WORK[work], turn, SWAPS[kind])
            if not (top / "swapped").exists():
                break
        assert turn > 5


@pytest.mark.parametrize("name", ["../shared/state/db", "own/../../shared/state/db"])
def test_an_archive_cannot_name_a_place_outside(tmp_path, name):
    assert b"outside the home" in run(tmp_path, ["state", "import"], archive_of(name)).stderr


@pytest.mark.sandbox
def test_a_python_with_a_library_of_its_own_finds_it_inside():
    command = [*args.build_base([], None), "sh", "-c", 'ls "$LD_LIBRARY_PATH"']
    listed = subprocess.run(command, env=args.GUEST_ENV, capture_output=True, text=True).stdout
    assert f"python3.{sys.version_info.minor}" in listed.split()
