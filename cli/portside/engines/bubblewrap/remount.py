"""A program that makes paths read-only in a running sandbox. Usage: remount.py PID PATH...

It is a process of its own because only one with a single thread can enter a user namespace.
"""

import ctypes
import fcntl
import os
import sys

_NS_GET_USERNS = 0xB701
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC = 0x1, 0x20, 0x1000, 0x4000
# The mount must keep these: nosuid, nodev and noexec.
_KEPT_FLAGS = 0x2 | 0x4 | 0x8


def main() -> None:
    pid, *paths = sys.argv[1:]
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int) -> None:
        if result:
            sys.exit(os.strerror(ctypes.get_errno()))

    mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    # Root may enter as it is. Anybody else has the rights to mount only in the namespace that owns these mounts.
    if os.geteuid():
        check(libc.setns(fcntl.ioctl(mounts, _NS_GET_USERNS), 0))
    check(libc.setns(mounts, 0))
    for path in map(os.fsencode, paths):
        if os.path.realpath(path) != path:
            sys.exit("the path leads through a link")
        if not (flags := os.statvfs(path).f_flag) & _MS_RDONLY:
            check(libc.mount(path, path, None, ctypes.c_ulong(_MS_BIND | _MS_REC), None))
            read_only = _MS_REMOUNT | _MS_BIND | _MS_RDONLY | flags & _KEPT_FLAGS
            check(libc.mount(None, path, None, ctypes.c_ulong(read_only), None))


if __name__ == "__main__":
    main()
