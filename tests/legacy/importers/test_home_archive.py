import gzip
import os
import tarfile
from io import BytesIO

import pytest
import zstandard

from portside.legacy.importers.home_archive import HomePacker

SECRET = 'a-secret/with"signs'
MEBIBYTE = 1 << 20


def pack(folder):
    stream = BytesIO()
    with HomePacker(stream, [SECRET, "short"]) as packer:
        packer.add_tree(folder, "a/b")
    stream.seek(0)
    with tarfile.open(fileobj=stream) as archive:
        files = {each.name: each.linkname or archive.extractfile(each).read() for each in archive if not each.isdir()}
    return files, "\n".join(note.text for note in packer.notes)


@pytest.mark.parametrize("before", [0, MEBIBYTE - len(SECRET), MEBIBYTE - 5, MEBIBYTE - 1, MEBIBYTE])
def test_a_secret_is_found_across_chunks(tmp_path, before):
    (tmp_path / "text").write_text(f"{'x' * before}{SECRET} short")
    (tmp_path / "binary").write_text("\0" * (before + 1) + SECRET)
    files, said = pack(tmp_path)
    assert files == {"a/b/text": b"x" * before + b"*" * len(SECRET) + b" short"}
    assert f"copy of {tmp_path}/text" in said
    assert f"holding a secret: {tmp_path}/binary" in said


def test_a_secret_is_found_in_other_encodings(tmp_path):
    (tmp_path / "json").write_text(r"a-secret/with\"signs a-secret%2Fwith%22signs")
    (tmp_path / "windows").write_text(SECRET, encoding="utf-16")
    (tmp_path / "log.gz").write_bytes(gzip.compress(SECRET.encode() * 9))
    assert pack(tmp_path)[0] == {"a/b/json": b"*" * 20 + b" " + b"*" * 23}


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress], ids=["gzip", "zstd"])
def test_a_secret_is_found_in_a_damaged_compressed_file(tmp_path, compress):
    whole = compress(f"{' '.join(map(str, range(500)))} {SECRET} {' '.join(map(str, range(50_000)))}".encode())
    assert SECRET.encode() not in whole
    (tmp_path / "cut").write_bytes(whole[:-20])
    (tmp_path / "padded").write_bytes(whole + b"rubbish after its end")
    assert pack(tmp_path)[0] == {}


def test_only_ordinary_files_and_links_among_them_are_copied(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    for path in (source / "file", tmp_path / "outside"):
        path.write_text("text")
        (source / f"to-{path.name}").symlink_to(path)
    os.mkfifo(source / "pipe")
    files, said = pack(source)
    assert files == {"a/b/file": b"text", "a/b/to-file": "file"}
    assert "pipe" in said
    assert "to-outside" in said
