import shutil
import time
from types import SimpleNamespace

import pytest

from portside.supervisor import log


def test_following_loses_no_line_to_a_rotation(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "_MAX_FILE_BYTES", 100)
    written = log.SandboxLog(tmp_path)
    written.write("agent", "before")
    followed = written.follow()
    lines = [written.write("agent", f"line {number}") for number in range(4)]
    assert (tmp_path / "sandbox.log.1").exists()
    assert written.tail(4) == lines
    assert [next(followed) for _ in lines] == lines
    shutil.rmtree(tmp_path)
    assert list(followed) == []


def test_a_flood_is_held_to_a_pace_and_holds_up_no_other_source(tmp_path, monkeypatch):
    slept = []
    monkeypatch.setattr(
        log, "time", SimpleNamespace(**vars(time) | {"sleep": slept.append, "monotonic": lambda: sum(slept)})
    )
    written = log.SandboxLog(tmp_path)
    size = sum(len(written.write("agent", "y" * 100_000)) for _ in range(600))
    assert sum(slept) == pytest.approx((size - log._BURST_BYTES) / log._BYTES_PER_SECOND)
    assert max(map(len, written.tail(1000))) < log._MAX_LINE_LENGTH + 100
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2 * (log._MAX_FILE_BYTES + log._MAX_LINE_LENGTH)
    slept.append(0)
    written.write("proxy", "a refusal")
    written.write("agent", "collected from an engine", at=1)
    assert slept[-1] == 0
