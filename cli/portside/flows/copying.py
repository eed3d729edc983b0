"""`cp`: copies into or out of the agent's home. It takes no lock, so a long copy holds up no other command."""

import io
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from portside.engines.guest.landing import Landed, Landing
from portside.engines.guest.packing import pack
from portside.engines.guest.parcel import DEEPEST, Identity, Problem, identity, printable, read_line
from portside.errors import BadInput, Failure
from portside.flows import moving
from portside.flows.context import Context
from portside.plan.sandbox import Sandbox
from portside.spec import HOME
from portside.supervisor import shares

_SIDE = re.compile(r"([A-Za-z0-9][A-Za-z0-9-]{0,62}):(.*)", re.DOTALL)
_AGAIN = "Each file is either as it was or whole."


@dataclass(frozen=True)
class Copied:
    sandbox: Sandbox
    direction: Literal["in", "out"]
    landed: Landed

    @property
    def place(self) -> str:
        return printable(f"{self.sandbox.name}:{self.landed.path}" if self.direction == "in" else self.landed.path)


def amount(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.{0 if unit == 'bytes' else 1}f} {'byte' if (size, unit) == (1, 'bytes') else unit}"
        size /= 1000
    return f"{size:.1f} GB"


def copy(context: Context, source: str, target: str) -> Copied:
    inward, name, inner = _sides(context, source, target)
    sandbox = context.site.store.get(name)
    outer = source if inward else target
    barred = _barred(context, outer)
    sandbox = moving.housed(context, sandbox, writing=inward)
    engine = context.site.engine(sandbox)
    with context.prompter.working("Copying") as detail:

        def progress(done: int, total: int) -> None:
            detail(f"{amount(done)} of {amount(max(done, total))}")

        try:
            if inward:
                parcel = pack(outer, barred, progress)
                landed = read_receipt(engine.copy_in(sandbox.instance, inner, _name_of(outer), parcel))
            else:
                with engine.copy_out(sandbox.instance, inner) as stream:
                    landing = Landing(stream, confined=True, barred=barred, progress=progress)
                    landed = landing.land(outer, _name_of(inner))
        except Problem as problem:
            raise _explained(problem, sandbox, inward) from None
    copied = Copied(sandbox, "in" if inward else "out", landed)
    for path, reason in landed.omissions:
        context.prompter.warn(printable(f"Left out {os.path.relpath(path, landed.path)}: {reason}."))
    if more := landed.omitted - len(landed.omissions):
        context.prompter.warn(f"Left out {more} more.")
    if landed.unread:
        raise Failure(
            f"{landed.unread} of the files and folders could not be read. The rest is at {copied.place}.",
            f"Correct their modes{'' if inward else ' with `portside exec`'}, then copy again.",
        )
    return copied


def read_receipt(answer: bytes) -> Landed:
    """It is written beside the agent, which may have had a hand in it."""
    said = read_line(io.BytesIO(answer))
    try:
        files, size, omitted, unread = (int(float(said[key])) for key in ("files", "size", "omitted", "unread"))
        omissions = [(str(path) or ".", str(reason)) for path, reason in said["omissions"]]
        return Landed(str(said["path"]) or ".", files, size, omitted, unread, omissions)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise Problem("broken") from None


def _sides(context: Context, source: str, target: str) -> tuple[bool, str, str]:
    """Whether it goes in, the sandbox's name, and the absolute path inside."""
    if not (source and target):
        raise BadInput("A path is empty.", "Use . for this folder, and NAME: for the agent's home.")
    sides = {inward: match for inward, text in ((False, source), (True, target)) if (match := _SIDE.fullmatch(text))}
    if not sides:
        raise BadInput(
            "Neither path names a sandbox.", "Write one of them as NAME:path, such as: portside cp notes.txt ada:"
        )
    # A file of the host may have a colon in its name.
    known = {inward: match for inward, match in sides.items() if context.site.store.find(match[1])}
    if len(known) > 1:
        raise BadInput(
            "Both paths name a sandbox.",
            "Copy out to this host, then in. For a file here with a colon in its name, put ./ before it.",
        )
    inward, match = (known or sides).popitem()
    path = match[2]
    return inward, match[1], HOME + path[1:] if path == "~" or path.startswith("~/") else _from_home(path)


def _from_home(path: str) -> str:
    return path if path.startswith("/") else f"{HOME}/{path}"


def _name_of(source: str) -> str:
    """What it is called in a folder that it is copied into. As with cp, `folder/.` stands for what is in it."""
    last = source.rstrip("/").rpartition("/")[2]
    return "." if last in ("", "..") else last


def _barred(context: Context, outer: str) -> set[Identity]:
    """Tokens must not go in from the state folder, and the agent's files must not land there or in the cache."""
    own = [folder for folder in (context.site.store.home, context.site.cache) if folder.is_dir()]
    if any(shares.holds(folder, Path(os.path.realpath(outer))) for folder in own):
        raise BadInput(f"{outer} lies within Portside's own state or cache.", "Use another folder of this host.")
    return {identity(folder.stat()) for folder in own}


def _explained(problem: Problem, sandbox: Sandbox, inward: bool) -> Failure:
    path, detail = printable(problem.path), printable(problem.detail)
    match problem.cause:
        case "outside":
            return BadInput(f"{path} is outside the agent's home, {HOME}.", _way_round(sandbox, path, inward))
        case "missing":
            listing = (
                f" To see the agent's home: portside exec {sandbox.name} -- ls -A" if path.startswith(HOME) else ""
            )
            return BadInput(f"Cannot use {path}: {detail[:1].lower()}{detail[1:]}.", f"Check the path.{listing}")
        case "clash":
            return Failure(f"Cannot copy to {path}: {detail}.", "Move that away, or give another target.")
        case "barred":
            return Failure(f"The copy would write into {path}, which is Portside's own.", "Give another target.")
        case "deep":
            return Failure(f"Its folders are nested over the limit of {DEEPEST} levels.", "Copy a part of it.")
        case "system":
            remedy = f"{_AGAIN} Check the disk's free space and the permissions there, then copy again."
            return Failure(f"Cannot copy {path}: {detail}.", remedy)
    return Failure("The copy was cut off.", f"{_AGAIN} Run the command again.")


def _way_round(sandbox: Sandbox, path: str, inward: bool) -> str:
    for share in sandbox.record.shares:
        if PurePosixPath(path).is_relative_to(shares.inside(share)):
            return f"It is shared from this host, so use {share.path}{path.removeprefix(shares.inside(share))}."
    if inward:
        return f"Only its home lasts. Copy to {sandbox.name}:, or mount a folder with `portside share`."
    return f"While it runs, bring it there first: portside exec {sandbox.name} -- cp -r {shlex.quote(path)} {HOME}"
