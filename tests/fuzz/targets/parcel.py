"""A parcel from the agent lands within its target or is refused, and leaves no part of a file and no way out."""

import io
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from portside.engines.guest.landing import Landing
from portside.engines.guest.parcel import Problem, line
from portside.flows.copying import amount, read_receipt

STAMP = {"mode": 0o755, "mtime": 10**18}
FILE = line("file", name="a", **STAMP) + line("data", size=2) + b"hi" + line("close")


def parcel(*entries):
    return line("start", total=2) + line("folder", name="", **STAMP) + b"".join(entries) + line("close") + line("end")


SEEDS = [
    line("start", total=2) + FILE + line("end"),
    parcel(FILE, line("link", name="b", to="a", mtime=0), line("unread", name="c", reason="Permission denied")),
    parcel(line("link", name="d", to="../..", mtime=0), line("folder", name="d", **STAMP), FILE, line("close")),
    parcel(line("folder", name="d", **STAMP), line("link", name="e", to="../a", mtime=0), line("close")),
    line("problem", cause="missing", path="/home/agent/a", detail="No such file or directory"),
    line("landed", path="/home/agent/a", files=1, size=2, omitted=1, unread=0, omissions=[["/home/agent/a/b", "why"]]),
    line("landed", path=1, files="1", more=None),
    line("landed", path="a", files=1, size=10**400, omitted=1, unread=0, omissions=[["", "why"]]),
    b'{"kind": 1}',
]


def feed(data):
    with suppress(Problem):
        landed = read_receipt(data)
        amount(landed.size)
        for path, _ in landed.omissions:
            os.path.relpath(path, landed.path)
    with tempfile.TemporaryDirectory() as folder:
        (target := Path(folder, "target")).mkdir()
        with suppress(Problem):
            Landing(io.BytesIO(data), confined=True, progress=lambda _, total: amount(total)).land(str(target), "top")
        assert [path.name for path in Path(folder).iterdir()] == ["target"]
        assert {path.name for path in target.iterdir()} <= {"top"}
        for parent, folders, files in os.walk(target):
            for path in (Path(parent, name) for name in folders + files):
                assert Path(os.path.realpath(path)).is_relative_to(target / "top")
                assert not path.name.startswith(".portside-") or b".portside-" in data
                assert not path.lstat().st_mode & 0o7000
