"""The CPU time of a backup of 200,000 small files, against `tar --zstd` of the same home."""

import ctypes
import os
import random
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from tests.bench.figures import Figure, interleaved
from tests.support.harness.state import entry
from tests.support.harness.world import World

NEEDS_AGENT = False
TARGET = 3
FILES, FILES_IN_A_FOLDER, MAX_BYTES = 200_000, 20, 2000
PR_SET_CHILD_SUBREAPER = 36


def list_children():
    return set(map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()))


def cpu_seconds(action):
    """The user and system time of every process that `action` starts.

    bubblewrap does not wait for a sandbox's first process, so the guest's time counts only if this one adopts it.
    """
    prctl, earlier = ctypes.CDLL(None).prctl, list_children()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        action()
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    for pid in list_children() - earlier:
        os.waitpid(pid, 0)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def fill(top):
    """Each file is a piece of Python's own source, so that it compresses as a package's files do."""
    text = b"".join(path.read_bytes() for path in sorted(Path(os.__file__).parent.glob("*.py")))
    chance = random.Random(1)
    for number in range(FILES // FILES_IN_A_FOLDER):
        folder = top / f"package-{number // 100}/lib/module-{number}"
        folder.mkdir(parents=True)
        for name in range(FILES_IN_A_FOLDER):
            start = chance.randrange(len(text) - MAX_BYTES)
            (folder / f"file-{name}.py").write_bytes(text[start : start + chance.randrange(MAX_BYTES)])
    # A backup looks twice at what has changed in the last two seconds.
    time.sleep(2)


def sample(world, rounds):
    user, output = world.user, world.user.folder / "many.out"
    world.onboard("many", bot=world.new_bot())
    home = user.state / "instances" / entry(user, "many").instance / "home"
    fill(home / "packages")

    def take(action):
        output.unlink(missing_ok=True)
        return cpu_seconds(action)

    takers = {
        "tar": lambda: take(lambda: subprocess.run(["tar", "--zstd", "-cf", output, "-C", home, "."], check=True)),
        "backup": lambda: take(lambda: user.run("backup", "many", str(output))),
    }
    return interleaved(rounds, takers)


def measure(_, rounds):
    """In memory, where tar is at its fastest, and where deleting the files does not take minutes."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, World(Path(folder)) as world:
        samples = sample(world, rounds)
    yield Figure("tar --zstd, 200,000 files", samples["tar"], "s of CPU")
    yield Figure("backup, 200,000 files", samples["backup"], "s of CPU", TARGET, samples["tar"])
