"""Measures a running sandbox from outside, through its own /proc, which lists its processes and no others."""

# ruff: noqa: PTH116, PTH123, PTH208 - the supervisor reads these files every second, and pathlib would double the cost
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from portside.engines.syscalls import create_memfd

_STATUS = re.compile(rb"^(RssAnon|RssShmem|VmSwap|Threads):\s+(\d+)", re.MULTILINE)
_ROLLUP = re.compile(rb"^(Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.MULTILINE)
_MAPPING = re.compile(rb"[0-9a-f]+-[0-9a-f]+ \S+ \S+ ([0-9a-f]+):([0-9a-f]+) (\d+)")
_MEMORY_FOLDERS = ("tmp", "dev/shm")
_MEMFD_SECONDS = 3


class Meter:
    """Each method raises OSError while the sandbox is being built, and once it has ended."""

    def __init__(self, pid: int) -> None:
        self._root = f"/proc/{pid}/root"
        self._memfds: dict[int, int] = {}
        self._memfds_at = 0.0

    def list_processes(self) -> list[str]:
        """Return each process's folder, oldest first."""
        proc = f"{self._root}/proc"
        if os.stat(proc).st_dev == os.stat("/proc").st_dev:
            raise ProcessLookupError("The sandbox still sees the host's processes.")
        return [f"{proc}/{name}" for name in os.listdir(proc) if name.isdigit()]

    def measure(self, exact_above: int = 0) -> tuple[int, int]:
        """Return the bytes of memory and the number of threads.

        The quick sum counts a shared page once for each process. Only a sum over `exact_above` is worked out exactly.
        Pages of programs and of other files on disk do not count, since the kernel can drop them.
        """
        statuses = {each: _read_fields(f"{each}/status", _STATUS) for each in self.list_processes()}
        threads = sum(status.pop(b"Threads", 0) for status in statuses.values())
        if time.monotonic() >= self._memfds_at:
            self._memfds_at = time.monotonic() + _MEMFD_SECONDS
            self._memfds = self.measure_open_files(_get_shared_device())
        files = sum(self._memfds.values())
        for folder in _MEMORY_FOLDERS:
            disk = os.statvfs(f"{self._root}/{folder}")
            files += (disk.f_blocks - disk.f_bfree) * disk.f_frsize
        kilobytes = sum(sum(status.values()) for status in statuses.values())
        if files + (kilobytes << 10) > exact_above:
            self._memfds, earlier = self.measure_open_files(_get_shared_device()), self._memfds
            files += sum(self._memfds.values()) - sum(earlier.values())
            kilobytes = sum(self._read_share(each, sum(status.values())) for each, status in statuses.items())
        return files + (kilobytes << 10), threads

    def _read_share(self, process: str, resident: int) -> int:
        """Return the process's share of its pages in kB. If the kernel does not tell that, return `resident`."""
        rollup = _read_fields(f"{process}/smaps_rollup", _ROLLUP)
        if b"Pss_Anon" not in rollup:
            return resident if _read_fields(f"{process}/status", _STATUS).get(b"RssAnon") else 0
        total, counts = rollup[b"Pss_Anon"] + rollup[b"SwapPss"], False
        if rollup[b"Pss_Shmem"]:
            # A mapped file of /tmp or /dev/shm, or an open memfd, has been counted as a file.
            with suppress(OSError), open(f"{process}/smaps", "rb") as lines:
                for line in lines:
                    if found := _MAPPING.match(line):
                        device = os.makedev(int(found[1], 16), int(found[2], 16))
                        counts = device == _get_shared_device() and int(found[3]) not in self._memfds
                    elif counts and line.startswith(b"Pss:"):
                        total += int(line.split()[1])
        return total

    def measure_open_files(self, device: int) -> dict[int, int]:
        """Return the size of each file on this device that the sandbox has open for writing, by its inode."""
        return {each.st_ino: each.st_blocks * 512 for each in self.iter_written_files(device)}

    def iter_written_files(self, device: int) -> Iterator[os.stat_result]:
        for process in self.list_processes():
            with suppress(OSError), os.scandir(f"{process}/fd") as entries:
                for entry in entries:
                    with suppress(OSError):
                        # The link's own mode says how the file was opened.
                        if entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                            status = entry.stat()
                            if status.st_dev == device and stat.S_ISREG(status.st_mode):
                                yield status

    def measure_cpus(self, seconds: float) -> float:
        """Return how many cores the sandbox keeps busy over this time."""

        def count_ticks() -> int:
            ticks = 0
            for process in self.list_processes():
                with suppress(OSError), open(f"{process}/stat", "rb") as file:
                    ticks += sum(map(int, file.read().rpartition(b") ")[2].split()[11:15]))
            return ticks

        before = count_ticks()
        time.sleep(seconds)
        return max(count_ticks() - before, 0) / os.sysconf("SC_CLK_TCK") / seconds


def _read_fields(path: str, pattern: re.Pattern[bytes]) -> dict[bytes, int]:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return {name: int(number) for name, number in pattern.findall(file.read())}
    return {}


@cache
def _get_shared_device() -> int:
    """Return the device of the kernel's own tmpfs, which holds memfds and shared memory that has no file."""
    with os.fdopen(create_memfd("portside"), "rb") as file:
        return os.fstat(file.fileno()).st_dev
