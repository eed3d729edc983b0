"""Opens a file in the user's editor."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from portside import debug
from portside.errors import Failure, UsageError

_DEFAULT_EDITORS = ("editor", "nano", "vim", "vi")
_REMEDY = "Set EDITOR, such as EDITOR=nano or EDITOR='code --wait'."


def find_command() -> list[str]:
    for variable in ("VISUAL", "EDITOR"):
        if chosen := os.environ.get(variable, "").strip():
            try:
                words = [chosen] if shutil.which(chosen) else shlex.split(chosen)
            except ValueError:
                raise UsageError(f"{variable} has a quote that is not closed.", _REMEDY) from None
            if program := shutil.which(os.path.expanduser(words[0])):  # noqa: PTH111 - Path's drops a leading ./
                return [program, *words[1:]]
            raise UsageError(f"The editor that {variable} names was not found.", f"Correct {variable}, or unset it.")
    if not (sys.stdin and sys.stdin.isatty()):
        remedy = "Use one, or set EDITOR to a program that needs none."
        raise UsageError("There is no terminal to open an editor in.", remedy)
    if program := next(filter(None, map(shutil.which, _DEFAULT_EDITORS)), None):
        return [program]
    raise UsageError("No editor was found.", _REMEDY)


def run(argv: list[str], path: Path, *, to_stderr: bool) -> None:
    # The editor handles Ctrl-C. A hang-up unwinds this process, so that a saved edit is kept.
    handlers = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGINT, signal.SIGQUIT)}
    for number in (signal.SIGHUP, signal.SIGTERM):
        handlers[number] = signal.signal(number, signal.default_int_handler)
    try:
        code = subprocess.run([*argv, str(path)], stdout=sys.stderr if to_stderr else None).returncode
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    debug.log_exit(argv, code)
    if code == -signal.SIGINT:
        raise KeyboardInterrupt
    if code:
        remedy = "Whatever you saved is kept for the next `portside config edit`."
        raise Failure(f"The editor ended with code {code}, so nothing was changed.", remedy)
