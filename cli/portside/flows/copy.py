"""`cp`: copies into or out of the agent's home. It takes no lock, so a long copy blocks no other command."""

import io
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from portside.domain.sandbox import Sandbox
from portside.domain.wording import format_size
from portside.engines.guest.copy_protocol import MAX_DEPTH, CopyError, FileId, file_id, make_printable, read_line
from portside.engines.guest.copy_receive import CopyResult, Unpacker
from portside.engines.guest.copy_send import pack
from portside.errors import Failure, UsageError
from portside.flows.core.context import Context
from portside.flows.deploy import engine_move
from portside.launch import shares
from portside.spec import HOME

_SANDBOX_PATH = re.compile(r"([A-Za-z0-9][A-Za-z0-9-]{0,62}):(.*)", re.DOTALL)
_ATOMIC_NOTE = "Each file is either as it was or whole."


@dataclass(frozen=True)
class CopyOutcome:
    sandbox: Sandbox
    direction: Literal["in", "out"]
    result: CopyResult

    @property
    def destination(self) -> str:
        return make_printable(f"{self.sandbox.name}:{self.result.path}" if self.direction == "in" else self.result.path)


def copy(context: Context, source: str, target: str) -> CopyOutcome:
    inward, name, guest_path = _parse_paths(context, source, target)
    sandbox = context.services.store.get(name)
    host_path = source if inward else target
    protected = _find_protected(context, host_path)
    sandbox = engine_move.ensure_home(context, sandbox, writing=inward)
    engine = context.services.engine(sandbox)
    with context.prompter.working("Copying") as detail:

        def progress(done: int, total: int) -> None:
            detail(f"{format_size(done)} of {format_size(max(done, total))}")

        try:
            if inward:
                chunks = pack(host_path, protected, progress)
                result = parse_result(engine.copy_in(sandbox.instance, guest_path, _get_basename(host_path), chunks))
            else:
                with engine.copy_out(sandbox.instance, guest_path) as stream:
                    unpacker = Unpacker(stream, confined=True, forbidden=protected, progress=progress)
                    result = unpacker.unpack(host_path, _get_basename(guest_path))
        except CopyError as problem:
            raise _to_failure(problem, sandbox, inward) from None
    copied = CopyOutcome(sandbox, "in" if inward else "out", result)
    for path, reason in result.omissions:
        context.prompter.warn("Left out", detail=make_printable(f"{os.path.relpath(path, result.path)}: {reason}."))
    if more := result.omitted - len(result.omissions):
        context.prompter.warn(f"Left out {more} more.")
    if result.unread:
        summary = f"{result.unread} of the files and folders could not be read."
        remedy = f"Correct their modes{'' if inward else ' with `portside exec`'}, then copy again."
        raise Failure(summary, remedy, detail=f"The rest is at {copied.destination}.")
    return copied


def parse_result(data: bytes) -> CopyResult:
    """Parse the guest's reply to a copy. The reply is untrusted, since the agent may have tampered with it."""
    reply = read_line(io.BytesIO(data))
    try:
        files, size, omitted, unread = (int(float(reply[key])) for key in ("files", "size", "omitted", "unread"))
        omissions = [(str(path) or ".", str(reason)) for path, reason in reply["omissions"]]
        return CopyResult(str(reply["path"]) or ".", files, size, omitted, unread, omissions)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise CopyError("broken") from None


def _parse_paths(context: Context, source: str, target: str) -> tuple[bool, str, str]:
    """Return whether the copy goes into the sandbox, the sandbox's name, and the absolute path inside it."""
    if not (source and target):
        raise UsageError("A path is empty.", "Use . for this folder, and NAME: for the agent's home.")
    paths = {False: source, True: target}
    sides = {inward: match for inward, text in paths.items() if (match := _SANDBOX_PATH.fullmatch(text))}
    if not sides:
        remedy = "Write one of them as NAME:path, such as: portside cp notes.txt ada:"
        raise UsageError("Neither path names a sandbox.", remedy)
    # A file of the host may have a colon in its name.
    known = {inward: match for inward, match in sides.items() if context.services.store.find(match[1])}
    if len(known) > 1:
        remedy = "Copy out to this host, then in. For a file here with a colon in its name, put ./ before it."
        raise UsageError("Both paths name a sandbox.", remedy)
    inward, match = (known or sides).popitem()
    path = match[2]
    if path == "~" or path.startswith("~/"):
        path = HOME + path[1:]
    return inward, match[1], path if path.startswith("/") else f"{HOME}/{path}"


def _get_basename(source: str) -> str:
    """Return the source's name in a target folder. As with cp, `folder/.` stands for the folder's content."""
    last = source.rstrip("/").rpartition("/")[2]
    return "." if last in ("", "..") else last


def _find_protected(context: Context, host_path: str) -> set[FileId]:
    """Return the ids of the state folder and the cache. No token may leave them, and no agent's file may enter."""
    own = [folder for folder in (context.services.store.home, context.services.cache) if folder.is_dir()]
    if any(shares.contains_path(folder, Path(os.path.realpath(host_path))) for folder in own):
        raise UsageError("The path is in Portside's own state or cache.", "Use another folder.", detail=host_path)
    return {file_id(folder.stat()) for folder in own}


def _to_failure(error: CopyError, sandbox: Sandbox, inward: bool) -> Failure:
    path, reason = make_printable(error.path), make_printable(error.detail)
    detail = f"{path}: {reason}." if reason else f"The path is {path}."
    match error.cause:
        case "outside":
            remedy = _suggest_workaround(sandbox, path, inward)
            return UsageError(f"The path is outside the agent's home, {HOME}.", remedy, detail=f"It leads to {path}.")
        case "missing":
            hint = f" To see the agent's home: portside exec {sandbox.name} -- ls -A" if path.startswith(HOME) else ""
            return UsageError("The copy failed.", f"Check the path.{hint}", detail=detail)
        case "clash":
            return Failure("Cannot copy to the target.", "Move that away, or give another target.", detail=detail)
        case "barred":
            return Failure("The copy would write into Portside's own folder.", "Give another target.", detail=detail)
        case "deep":
            return Failure(f"Its folders are nested over the limit of {MAX_DEPTH} levels.", "Copy a part of it.")
        case "system":
            remedy = f"{_ATOMIC_NOTE} Check the disk's free space and the permissions there, then copy again."
            return Failure("Cannot copy a file.", remedy, detail=detail)
    return Failure("The copy was cut off.", f"{_ATOMIC_NOTE} Run the command again.")


def _suggest_workaround(sandbox: Sandbox, path: str, inward: bool) -> str:
    for share in sandbox.record.shares:
        if PurePosixPath(path).is_relative_to(shares.get_guest_path(share)):
            return f"It is shared from this host, so use {share.path}{path.removeprefix(shares.get_guest_path(share))}."
    if inward:
        return f"Only its home is persistent. Copy to {sandbox.name}:, or mount a folder with `portside share`."
    return f"While it runs, bring it there first: portside exec {sandbox.name} -- cp -r {shlex.quote(path)} {HOME}"
