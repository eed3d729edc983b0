"""What a process takes of the host."""

import re
from pathlib import Path


def megabytes(pid, field="VmRSS"):
    """`VmHWM` is the most that it has had since `forget_peak`."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def forget_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def open_files(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def threads(pid):
    return len(list(Path(f"/proc/{pid}/task").iterdir()))
