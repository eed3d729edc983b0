"""The host's side of a backup: the records that it accepts from a guest, and the tar headers that it makes of them."""

import io
import itertools
import tarfile
from types import SimpleNamespace

import pytest

from portside.engines.guest.backup import BackupRules
from portside.engines.guest.backup_protocol import END, FILE, FOLDER, LINK, pack_record
from portside.errors import Failure
from portside.flows.backup import tar
from portside.flows.backup.capture import HomeCapture

NAMES = ["a", "é", "\udcff" * 100, "é\udc80", "a=b\nc", *("n" * size for size in (99, 100, 101, 989, 990, 991, 4000))]
NAMES += ["é" + "n" * size for size in range(85, 92)]
WHOLE = pack_record(FILE, b"a", size=3) + b"abc" + pack_record(END)


@pytest.fixture
def capture(tmp_path):
    with (tmp_path / "scratch").open("w+b") as scratch:

        def receive(stream):
            engine = SimpleNamespace(export_home=lambda _, __, sink: sink.write(stream))
            made = HomeCapture(SimpleNamespace(engine=lambda _: engine, store=SimpleNamespace(home=tmp_path)), scratch)
            made.copy_home(SimpleNamespace(instance="ada"), BackupRules(), lambda _: None)
            return made

        yield receive


def test_tarfile_reads_each_header_as_it_was_meant():
    kinds = [(tarfile.REGTYPE, 5), (tarfile.REGTYPE, 1 << 40), (tarfile.DIRTYPE, 0), (tarfile.SYMTYPE, 0)]
    for name, (kind, size), mtime in itertools.product(NAMES, kinds, (0, 1.5, (1 << 33) - 1)):
        path = name.encode(errors="surrogateescape")
        link = name if kind == tarfile.SYMTYPE else ""
        header = tar.pack_header(kind, path, 0o106755, mtime, size, path if link else b"")
        read = tar.open_reader(io.BytesIO(header)).next()
        assert (read.name, read.type, read.size, read.mtime, read.linkname) == (name, kind, size, mtime, link)
        assert (read.mode, read.uid, read.offset_data) == (0o755, 0, len(header))


def test_runs_are_merged_by_the_parts_of_a_path_and_the_last_copy_wins(capture):
    large = bytes(range(256)) * 9000
    files = [(b"a/z", b"old"), (b"a.b", large), (b"a/z", b"newer"), (b"a/b", b"")]
    stream = b"".join(pack_record(FILE, name, size=len(content)) + content for name, content in files)
    made = capture(pack_record(FOLDER, b"a") + stream + pack_record(END))

    with tarfile.open(fileobj=io.BytesIO(b"".join(made.iter_chunks()) + tar.END)) as archive:
        assert archive.getnames() == ["home/a", "home/a/b", "home/a/z", "home/a.b"]
        assert [archive.extractfile(name).read() for name in ("home/a/z", "home/a.b")] == [b"newer", large]
    assert made.count() == (4, len(large) + 5)


def test_a_stream_that_is_cut_off_or_damaged_is_refused(capture):
    assert capture(WHOLE).count() == (1, 3)
    damaged = [pack_record(b"?", b"a") + WHOLE, pack_record(LINK, b"a", size=1) + b"x" + WHOLE]
    for stream in (*(WHOLE[:length] for length in range(len(WHOLE))), *damaged):
        with pytest.raises(Failure, match="cut off"):
            capture(stream)
