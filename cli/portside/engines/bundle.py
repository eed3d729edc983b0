"""Packs the archives that a guest reads from stdin."""

import io
import tarfile
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path

from portside.engines import guest, image_layout

# The code goes into a memfd, since the agent may have filled every folder. `os` may lack the call (see syscalls.py).
_BOOTSTRAP = (
    "import ctypes, runpy, sys; file = open(ctypes.CDLL(None).memfd_create(b'guest', 1), 'wb'); "
    "file.write(sys.stdin.buffer.read()); file.flush(); sys.path.append(f'/proc/self/fd/{file.fileno()}'); "
    "runpy.run_module('guest.' + sys.argv.pop(1), run_name='__main__')"
)


def build_command(module: str, *arguments: str) -> tuple[str, ...]:
    """Return a command that runs this release's guest code, from `pack`, in an image of any release."""
    return (image_layout.GUEST_PYTHON, "-ISB", "-X", "utf8", "-c", _BOOTSTRAP, module, *arguments)


def pack() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in sorted(Path(guest.__path__[0]).glob("*.py")):
            archive.writestr(f"guest/{path.name}", path.read_bytes())
    return packed.getvalue()


def pack_tar(files: Iterable[tuple[str, bytes, int]]) -> bytes:
    """Return a tar archive of files, each given as its name, content and mode."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content, mode in files:
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.mtime = len(content), mode, time.time()
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()
