"""Helpers that edit a plugin's scripts."""

import re
from collections.abc import Iterable
from pathlib import Path

from portside.errors import Failure


def rewrite(paths: Iterable[Path], pattern: str, replacement: str) -> None:
    found = 0
    for path in filter(Path.is_file, paths):
        text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"))
        if count:
            path.write_text(text, encoding="utf-8")
            found += count
    if not found:
        remedy = "Use the version of OpenClaw that `portside agents list` shows."
        raise Failure("Portside cannot patch this version of the channel's plugin.", remedy)
