"""Runs this release's guest code in a container whose image an earlier release may have built."""

import io
import zipfile
from pathlib import Path

from portside.engines import guest, image_layout

_BOOTSTRAP = (
    "import os, runpy, sys; file = open(os.memfd_create('guest'), 'wb'); file.write(sys.stdin.buffer.read()); "
    "file.flush(); sys.path.append(f'/proc/self/fd/{file.fileno()}'); "
    "runpy.run_module('guest.' + sys.argv.pop(1), run_name='__main__')"
)


def build_command(module: str, *arguments: str) -> tuple[str, ...]:
    """Like `layout.guest_command`, but the command takes its code from stdin, as `pack` makes it."""
    return (image_layout.GUEST_PYTHON, "-ISB", "-X", "utf8", "-c", _BOOTSTRAP, module, *arguments)


def pack() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in sorted(Path(guest.__path__[0]).glob("*.py")):
            archive.writestr(f"guest/{path.name}", path.read_bytes())
    return packed.getvalue()
