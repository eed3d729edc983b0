"""Records what Portside does: on stderr under --verbose, and in the debug log after a change or a crash.

Lines wait in memory until the command ends, so a command that changes nothing writes nothing. Callers pass only
Portside's own words, never a URL's path, a body or another program's output. Every line is redacted as well.
"""

import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import Any

from portside import __version__

VARIABLE = "PORTSIDE_VERBOSE"
_FILE = "debug.log"
_MAX_FILE_BYTES = 512 << 10
_lines: deque[tuple[float, str]] = deque(maxlen=1000)
verbose = os.environ.get(VARIABLE) == "1"
_changed = False


def log(text: str) -> None:
    """Record one line. A repeat of the last line is dropped, since polling would flood the log."""
    if _lines and _lines[-1][1] == text:
        return
    _lines.append(line := (time.time(), text))
    if verbose:
        with suppress(OSError):
            print(_format(*line), file=sys.stderr)


def log_change(text: str) -> None:
    """Record a change, which makes the command write the debug log when it ends."""
    global _changed
    _changed = True
    log(text)


def log_exit(command: Any, code: int | None) -> None:
    log(f"{_name_program(command)} exited with code {code}")


def log_error(error: BaseException | None) -> None:
    """Record the types and frames of an error and its causes. Their text and locals may hold a secret."""
    from traceback import walk_tb

    seen: list[BaseException] = []
    while error is not None and error not in seen:
        errno = f" (errno {error.errno})" if isinstance(error, OSError) else ""
        log(f"{'Caused by' if seen else 'Failed with'} {type(error).__name__}{errno}, innermost call last:")
        for frame, number in list(walk_tb(error.__traceback__))[-20:]:
            log(f"  {frame.f_globals.get('__name__')}:{number} in {frame.f_code.co_name}")
        seen.append(error)
        error = error.__cause__ or error.__context__


@contextmanager
def recording(*, to_stderr: bool = False) -> Iterator[None]:
    """Record one command, and write the debug log if the command changed something."""
    global verbose, _changed
    before, system = verbose, os.uname()
    verbose, _changed = verbose or to_stderr, False
    _lines.clear()
    log(f"portside {__version__}, Python {sys.version.split()[0]}, {system.sysname} {system.release} {system.machine}")
    try:
        yield
    finally:
        if _changed:
            write_file()
        verbose = before


def write_file() -> str | None:
    """Move the waiting lines to the debug log. Return its path, or None if it cannot be written."""
    import logging.handlers

    from portside import files, paths

    # Otherwise logging prints a failed write on stderr. Closing the file reports the failure instead.
    logging.raiseExceptions = False
    text, umask = "\n".join(_format(*line) for line in list(_lines)), os.umask(0o077)
    _lines.clear()
    try:
        path = paths.state_home() / _FILE
        # The last free space of a disk is needed for stopping an agent.
        if path.parent.stat().st_uid != os.geteuid() or files.is_low_on_space(path.parent):
            return None
        handler = logging.handlers.RotatingFileHandler(path, "a", _MAX_FILE_BYTES, 1, "utf-8", errors="replace")
        handler.handle(logging.makeLogRecord({"msg": f"--- {time.strftime('%F %z')}, process {os.getpid()}\n{text}"}))
        handler.close()
        return str(path)
    except (OSError, RuntimeError):
        return None
    finally:
        os.umask(umask)


def delete_file() -> None:
    """Delete the debug log and the waiting lines, since they may name a sandbox that was just deleted."""
    from portside import paths

    _lines.clear()
    for name in (_FILE, f"{_FILE}.1"):
        with suppress(OSError):
            (paths.state_home() / name).unlink()


def discard() -> None:
    """Forget the changes so far, so that a command which deletes the state folder writes no log as it ends."""
    global _changed
    _changed = False


def _format(timestamp: float, text: str) -> str:
    from portside.redact import redact

    return f"{time.strftime('%T', time.localtime(timestamp))}.{int(timestamp % 1 * 1000):03} {redact(text)[:300]}"


def _name_program(command: Any) -> str:
    """Return a program's name and subcommand. Its other arguments may be the user's, and hold anything."""
    program, *words = map(os.fsdecode, command if isinstance(command, list | tuple) else ["a program"])
    module = words[2:3] if words[:2] == ["-P", "-m"] else []
    return " ".join([program.rpartition("/")[2], *takewhile(str.isalpha, words[:2]), *module])


def _log_program(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "subprocess.Popen":
        log(f"Running {_name_program(arguments[1])}")


sys.addaudithook(_log_program)
