"""Runs at each start of Hermes's Python: cleans up LD_LIBRARY_PATH, and puts the mounted extras on `sys.path`."""

import os
import sys
from pathlib import Path

# The loader has found libpython by now, and no other program must find it there.
_first, _, _rest = os.environ.get("LD_LIBRARY_PATH", "").partition(":")
if _first.startswith(sys.base_prefix):
    del os.environ["LD_LIBRARY_PATH"]
    os.environ.update({"LD_LIBRARY_PATH": _rest} if _rest else {})

sys.path += [str(folder) for folder in sorted(Path("/opt/hermes-extras").glob("*")) if str(folder) not in sys.path]
