import shutil

from portside.supervisor import log


def test_following_loses_no_line_to_a_rotation(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "_LARGEST", 100)
    written = log.Log(tmp_path)
    written.write("agent", "before")
    followed = written.follow()
    lines = [written.write("agent", f"line {number}") for number in range(4)]
    assert (tmp_path / "sandbox.log.1").exists()
    assert written.tail(4) == lines
    assert [next(followed) for _ in lines] == lines
    shutil.rmtree(tmp_path)
    assert list(followed) == []
