import os
import shutil

from tests.bench.measures.disk import megabytes


def test_what_vanishes_during_the_count_is_left_out(tmp_path, monkeypatch):
    for name in ("kept", "gone", "folder/gone"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(os.urandom(1_000_000))
    os.link(tmp_path / "kept", tmp_path / "same")
    scandir = os.scandir

    def list_and_delete(path):
        entries = list(scandir(path))
        monkeypatch.undo()
        (tmp_path / "gone").unlink()
        shutil.rmtree(tmp_path / "folder")
        return entries

    monkeypatch.setattr(os, "scandir", list_and_delete)
    assert round(megabytes(tmp_path)) == 1
