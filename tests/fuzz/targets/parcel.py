"""A parcel from the agent lands within its target or is refused, and leaves no part of a file and no way out."""

import io
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from portside.domain.wording import format_size
from portside.engines.guest.copy_protocol import CopyError, encode_line
from portside.engines.guest.copy_receive import Unpacker
from portside.flows.copy import parse_result

STAMP = {"mode": 0o755, "mtime": 10**18}
FILE = encode_line("file", name="a", **STAMP) + encode_line("data", size=2) + b"hi" + encode_line("close")


def parcel(*entries):
    return (
        encode_line("start", total=2)
        + encode_line("folder", name="", **STAMP)
        + b"".join(entries)
        + encode_line("close")
        + encode_line("end")
    )


SEEDS = [
    encode_line("start", total=2) + FILE + encode_line("end"),
    parcel(
        FILE,
        encode_line("link", name="b", to="a", mtime=0),
        encode_line("unread", name="c", reason="Permission denied"),
    ),
    parcel(
        encode_line("link", name="d", to="../..", mtime=0),
        encode_line("folder", name="d", **STAMP),
        FILE,
        encode_line("close"),
    ),
    parcel(
        encode_line("folder", name="d", **STAMP),
        encode_line("link", name="e", to="../a", mtime=0),
        encode_line("close"),
    ),
    encode_line("problem", cause="missing", path="/home/agent/a", detail="No such file or directory"),
    encode_line(
        "landed", path="/home/agent/a", files=1, size=2, omitted=1, unread=0, omissions=[["/home/agent/a/b", "why"]]
    ),
    encode_line("landed", path=1, files="1", more=None),
    encode_line("landed", path="a", files=1, size=10**400, omitted=1, unread=0, omissions=[["", "why"]]),
    b'{"kind": 1}',
]


def feed(data):
    with suppress(CopyError):
        landed = parse_result(data)
        format_size(landed.size)
        for path, _ in landed.omissions:
            os.path.relpath(path, landed.path)
    with tempfile.TemporaryDirectory() as folder:
        (target := Path(folder, "target")).mkdir()
        with suppress(CopyError):
            Unpacker(io.BytesIO(data), confined=True, progress=lambda _, total: format_size(total)).unpack(
                str(target), "top"
            )
        assert [path.name for path in Path(folder).iterdir()] == ["target"]
        assert {path.name for path in target.iterdir()} <= {"top"}
        for parent, folders, files in os.walk(target):
            for path in (Path(parent, name) for name in folders + files):
                assert Path(os.path.realpath(path)).is_relative_to(target / "top")
                assert not path.name.startswith(".portside-") or b".portside-" in data
                assert not path.lstat().st_mode & 0o7000
