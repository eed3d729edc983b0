"""The inner end of `cp`. It runs inside, and follows no link out of the agent's home.

send PATH           write a parcel
receive PATH NAME   land the parcel on stdin, then write one line that says how it went
"""

import os
import sys
from dataclasses import asdict
from pathlib import Path

from .folders import enter, go_home
from .landing import Landing
from .packing import pack
from .parcel import Problem, line


def at_home(path: str) -> str:
    """With its links followed, and its last slash kept."""
    real = os.path.realpath(path)
    if not Path(real).is_relative_to(Path.home()):
        raise Problem("outside", real)
    return real + "/" if path.endswith(("/", "/.")) else real


def main(verb: str, path: str, name: str = "") -> None:
    output = sys.stdout.buffer
    try:
        if verb == "send":
            output.writelines(pack(at_home(path), enter=enter))
        else:
            output.write(line("landed", **asdict(Landing(sys.stdin.buffer, enter=enter).land(at_home(path), name))))
    except Problem as problem:
        output.write(problem.to_line())


if __name__ == "__main__":
    go_home(str(Path.home()))
    main(*sys.argv[1:])
