"""The two ends of `cp`, with no sandbox between them."""

import io
import tracemalloc
from pathlib import Path

import pytest

from portside.engines.guest.copy_protocol import CopyError, encode_line, file_id
from portside.engines.guest.copy_receive import Unpacker
from portside.engines.guest.copy_send import pack

META = {"mode": 0o7777, "mtime": 0}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("source", "target"):
        Path(folder).mkdir()
    Path("source/note").write_text("new text")
    Path("target/mine").write_text("mine")


def unpack(chunks, target, name, **options):
    return Unpacker(io.BytesIO(b"".join(chunks)), confined=True, **options).unpack(target, name)


def folder_of(*entries):
    start = [encode_line("start", total=0), encode_line("folder", **META)]
    return [*start, *entries, encode_line("close"), encode_line("end")]


def listing():
    return sorted(str(path) for path in Path().rglob("*") if path.parts[0] != "source")


@pytest.mark.parametrize(
    ("source", "target", "name", "made"),
    [
        ("source/note", "target", "note", "target/note"),
        ("source/note", "target/other", "note", "target/other"),
        ("source", "target/", "source", "target/source/note"),
        ("source", "target", ".", "target/note"),
        ("source", "fresh/", "source", "fresh/note"),
    ],
)
def test_a_copy_goes_where_cp_would_put_it(source, target, name, made):
    unpack(pack(source), target, name)
    assert Path(made).read_text() == "new text"
    assert Path("target/mine").read_text() == "mine"


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("source/note", "fresh/", "missing"),
        ("source/note/", "target", "missing"),
        ("source", "no/such", "missing"),
        ("source", "target/mine", "clash"),
        ("source/note", "link", "clash"),
    ],
)
def test_a_copy_that_does_not_fit_its_target_changes_nothing(source, target, cause):
    Path("link").symlink_to("target/mine")
    with pytest.raises(CopyError, match=cause):
        unpack(pack(source), target, "name")
    assert listing() == ["link", "target", "target/mine"]
    assert Path("link").read_text() == "mine"


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_stream_cut_at_any_byte_is_noticed_and_spoils_nothing(monkeypatch, unnamed_files):
    if not unnamed_files:
        monkeypatch.delattr("os.O_TMPFILE")
    whole = b"".join(pack("source/note"))
    for length in range(len(whole) - 1):
        with pytest.raises(CopyError, match="broken"):
            unpack([whole[:length]], "target/mine", "note")
        assert Path("target/mine").read_text() in ("mine", "new text")
        assert listing() == ["target", "target/mine"]
    assert Path("target/mine").read_text() == "new text"


@pytest.mark.parametrize("name", ["../escaped", "a/b", "..", ".", "", "a\0b", 7, None], ids=repr)
def test_a_name_cannot_spell_another_place(name):
    with pytest.raises(CopyError, match="broken"):
        unpack(folder_of(encode_line("folder", name=name, **META), encode_line("close")), "target", ".")
    assert listing() == ["target", "target/mine"]


def test_links_stay_within_and_are_never_followed():
    links = {"up": "..", "root": "/", "here": ".", "round": "here/..", "near": "mine"}
    mode = Path("target").stat().st_mode
    entries = [encode_line("link", name=key, to=to, mtime=0) for key, to in links.items()]
    result = unpack(folder_of(*entries), "target", ".")
    assert (result.omitted, listing()) == (3, ["target", "target/here", "target/mine", "target/near"])
    assert Path("target").stat().st_mode == mode

    unpack(folder_of(encode_line("file", name="near", **META), encode_line("close")), "target", ".")
    assert Path("target/mine").read_text() == "mine"
    assert Path("target/near").lstat().st_mode == 0o100777
    with pytest.raises(CopyError, match="clash"):
        unpack(folder_of(encode_line("folder", name="here", **META), encode_line("close")), "target", ".")


def test_a_forbidden_folder_is_neither_read_nor_written():
    ids = {file_id(Path("target").stat())}
    assert b"mine" not in b"".join(pack(".", ids))
    with pytest.raises(CopyError, match="barred"):
        unpack(folder_of(encode_line("folder", name="target", **META), encode_line("close")), ".", ".", forbidden=ids)


def test_both_ends_stream_and_report_their_progress():
    size, read, written = 24 << 20, [], []
    with Path("source/large").open("wb") as file:
        file.truncate(size)
    tracemalloc.start()
    with Path("stream").open("w+b") as stream:
        stream.writelines(pack("source/large", progress=lambda *counts: read.append(counts)))
        stream.seek(0)
        Unpacker(stream, progress=lambda *counts: written.append(counts)).unpack("target", "large")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 4
    assert read == written == [(done << 20, size) for done in range(1, 25)]
