"""Linux's calls that `os` lacks in a Python which was built for an old glibc, as conda-forge's is."""

import ctypes
import os
import signal

# These numbers are the same on every architecture that Portside runs on.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def create_memfd(name: str) -> int:
    return _check(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def open_pidfd(pid: int) -> int:
    return _check(_libc.syscall(_PIDFD_OPEN, pid, 0))


def kill_pidfd(pidfd: int) -> None:
    _check(_libc.syscall(_PIDFD_SEND_SIGNAL, pidfd, signal.SIGKILL, None, 0))
