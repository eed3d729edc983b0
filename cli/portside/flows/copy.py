"""`cp`: copies into or out of the agent's home. It takes no lock, so a long copy holds up no other command."""

import io
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from portside.domain.sandbox import Sandbox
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


def format_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.{0 if unit == 'bytes' else 1}f} {'byte' if (size, unit) == (1, 'bytes') else unit}"
        size /= 1000
    return f"{size:.1f} GB"


def copy(context: Context, source: str, target: str) -> CopyOutcome:
    inward, name, inner = _parse_paths(context, source, target)
    sandbox = context.services.store.get(name)
    outer = source if inward else target
    barred = _find_protected(context, outer)
    sandbox = engine_move.ensure_home(context, sandbox, writing=inward)
    engine = context.services.engine(sandbox)
    with context.prompter.working("Copying") as detail:

        def progress(done: int, total: int) -> None:
            detail(f"{format_size(done)} of {format_size(max(done, total))}")

        try:
            if inward:
                parcel = pack(outer, barred, progress)
                landed = parse_result(engine.copy_in(sandbox.instance, inner, _get_basename(outer), parcel))
            else:
                with engine.copy_out(sandbox.instance, inner) as stream:
                    landing = Unpacker(stream, confined=True, forbidden=barred, progress=progress)
                    landed = landing.unpack(outer, _get_basename(inner))
        except CopyError as problem:
            raise _to_failure(problem, sandbox, inward) from None
    copied = CopyOutcome(sandbox, "in" if inward else "out", landed)
    for path, reason in landed.omissions:
        context.prompter.warn(make_printable(f"Left out {os.path.relpath(path, landed.path)}: {reason}."))
    if more := landed.omitted - len(landed.omissions):
        context.prompter.warn(f"Left out {more} more.")
    if landed.unread:
        raise Failure(
            f"{landed.unread} of the files and folders could not be read. The rest is at {copied.destination}.",
            f"Correct their modes{'' if inward else ' with `portside exec`'}, then copy again.",
        )
    return copied


def parse_result(answer: bytes) -> CopyResult:
    """It is written beside the agent, which may have had a hand in it."""
    said = read_line(io.BytesIO(answer))
    try:
        files, size, omitted, unread = (int(float(said[key])) for key in ("files", "size", "omitted", "unread"))
        omissions = [(str(path) or ".", str(reason)) for path, reason in said["omissions"]]
        return CopyResult(str(said["path"]) or ".", files, size, omitted, unread, omissions)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise CopyError("broken") from None


def _parse_paths(context: Context, source: str, target: str) -> tuple[bool, str, str]:
    """Whether it goes in, the sandbox's name, and the absolute path inside."""
    if not (source and target):
        raise UsageError("A path is empty.", "Use . for this folder, and NAME: for the agent's home.")
    sides = {
        inward: match for inward, text in ((False, source), (True, target)) if (match := _SANDBOX_PATH.fullmatch(text))
    }
    if not sides:
        raise UsageError(
            "Neither path names a sandbox.", "Write one of them as NAME:path, such as: portside cp notes.txt ada:"
        )
    # A file of the host may have a colon in its name.
    known = {inward: match for inward, match in sides.items() if context.services.store.find(match[1])}
    if len(known) > 1:
        raise UsageError(
            "Both paths name a sandbox.",
            "Copy out to this host, then in. For a file here with a colon in its name, put ./ before it.",
        )
    inward, match = (known or sides).popitem()
    path = match[2]
    return inward, match[1], HOME + path[1:] if path == "~" or path.startswith("~/") else _make_absolute(path)


def _make_absolute(path: str) -> str:
    return path if path.startswith("/") else f"{HOME}/{path}"


def _get_basename(source: str) -> str:
    """What it is called in a folder that it is copied into. As with cp, `folder/.` stands for what is in it."""
    last = source.rstrip("/").rpartition("/")[2]
    return "." if last in ("", "..") else last


def _find_protected(context: Context, host_path: str) -> set[FileId]:
    """Tokens must not go in from the state folder, and the agent's files must not land there or in the cache."""
    own = [folder for folder in (context.services.store.home, context.services.cache) if folder.is_dir()]
    if any(shares.contains_path(folder, Path(os.path.realpath(host_path))) for folder in own):
        raise UsageError(f"{host_path} lies within Portside's own state or cache.", "Use another folder of this host.")
    return {file_id(folder.stat()) for folder in own}


def _to_failure(error: CopyError, sandbox: Sandbox, inward: bool) -> Failure:
    path, detail = make_printable(error.path), make_printable(error.detail)
    match error.cause:
        case "outside":
            return UsageError(
                f"{path} is outside the agent's home, {HOME}.", _suggest_workaround(sandbox, path, inward)
            )
        case "missing":
            listing = (
                f" To see the agent's home: portside exec {sandbox.name} -- ls -A" if path.startswith(HOME) else ""
            )
            return UsageError(f"Cannot use {path}: {detail[:1].lower()}{detail[1:]}.", f"Check the path.{listing}")
        case "clash":
            return Failure(f"Cannot copy to {path}: {detail}.", "Move that away, or give another target.")
        case "barred":
            return Failure(f"The copy would write into {path}, which is Portside's own.", "Give another target.")
        case "deep":
            return Failure(f"Its folders are nested over the limit of {MAX_DEPTH} levels.", "Copy a part of it.")
        case "system":
            remedy = f"{_ATOMIC_NOTE} Check the disk's free space and the permissions there, then copy again."
            return Failure(f"Cannot copy {path}: {detail}.", remedy)
    return Failure("The copy was cut off.", f"{_ATOMIC_NOTE} Run the command again.")


def _suggest_workaround(sandbox: Sandbox, path: str, inward: bool) -> str:
    for share in sandbox.record.shares:
        if PurePosixPath(path).is_relative_to(shares.get_guest_path(share)):
            return f"It is shared from this host, so use {share.path}{path.removeprefix(shares.get_guest_path(share))}."
    if inward:
        return f"Only its home lasts. Copy to {sandbox.name}:, or mount a folder with `portside share`."
    return f"While it runs, bring it there first: portside exec {sandbox.name} -- cp -r {shlex.quote(path)} {HOME}"
