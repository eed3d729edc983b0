"""The guest's end of `cp`. It follows no link out of the agent's home.

send PATH           write a copy stream
receive PATH NAME   unpack the copy stream on stdin, then write one line with the result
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
    """Return the real path, with its last slash kept. Raise CopyError if it is outside the home."""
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
            result = Unpacker(sys.stdin.buffer, open_dir=open_in_home).unpack(resolve_in_home(path), name)
            output.write(encode_line("landed", **asdict(result)))
    except CopyError as error:
        output.write(error.to_line())


if __name__ == "__main__":
    chdir_home(str(Path.home()))
    main(*sys.argv[1:])
