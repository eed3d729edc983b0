"""The inner end of `cp`. It runs inside, so a link in the agent's home leads nowhere else.

send PATH           write a parcel
receive PATH NAME   land the parcel on stdin, then write one line that says how it went
"""

import os
import sys
from dataclasses import asdict
from pathlib import Path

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
            output.writelines(pack(at_home(path)))
        else:
            output.write(line("landed", **asdict(Landing(sys.stdin.buffer).land(at_home(path), name))))
    except Problem as problem:
        output.write(problem.to_line())


if __name__ == "__main__":
    os.chdir(Path.home())
    main(*sys.argv[1:])
