"""Text files are read the same in each encoding, and other files are refused with the cause."""

import pytest

from portside.errors import UsageError
from portside.files import read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
TEXTS = ["", "KEY=\u00e9\n", "NAME=\u201cJ\u00fcrgen\u201d \u20ac5\n", "KEY=1\n\x1a", "KEY=\x1b[200~a\x1b[201~\n"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", TEXTS)
def test_a_short_file_is_read_in_each_encoding(tmp_path, text, encoding):
    (file := tmp_path / "file").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(file) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_at_the_end_of_a_long_file_is_read(tmp_path, encoding):
    text = "KEY=1\n" * 60_000 + "NAME=caf\u00e9\n"
    (file := tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(file) == text


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", bytes(range(256)), b"KEY=1\n" * 99 + b"\0"])
def test_a_binary_file_is_refused_with_its_path_only_in_the_detail(tmp_path, content):
    (file := tmp_path / "file").write_bytes(content)
    with pytest.raises(UsageError, match="is not a text file") as refusal:
        read_text(file)
    assert str(file) in refusal.value.detail
    assert str(file) not in refusal.value.summary
