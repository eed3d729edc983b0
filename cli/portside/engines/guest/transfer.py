"""The inner end of `cp`. It runs inside, and follows no link out of the agent's home.

send PATH           write a parcel
receive PATH NAME   land the parcel on stdin, then write one line that says how it went
"""

import os
import sys
from dataclasses import asdict
from pathlib import Path

from .copy_protocol import CopyError, encode_line
from .copy_receive import Unpacker
from .copy_send import pack
from .safe_fs import chdir_home, open_in_home


def resolve_in_home(path: str) -> str:
    """With its links followed, and its last slash kept."""
    real = os.path.realpath(path)
    if not Path(real).is_relative_to(Path.home()):
        raise CopyError("outside", real)
    return real + "/" if path.endswith(("/", "/.")) else real


def main(verb: str, path: str, name: str = "") -> None:
    output = sys.stdout.buffer
    try:
        if verb == "send":
            output.writelines(pack(resolve_in_home(path), open_dir=open_in_home))
        else:
            output.write(
                encode_line(
                    "landed",
                    **asdict(Unpacker(sys.stdin.buffer, open_dir=open_in_home).unpack(resolve_in_home(path), name)),
                )
            )
    except CopyError as problem:
        output.write(problem.to_line())


if __name__ == "__main__":
    chdir_home(str(Path.home()))
    main(*sys.argv[1:])
