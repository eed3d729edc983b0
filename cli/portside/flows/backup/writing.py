"""`backup`, and the offer of one before `destroy`."""

import json
import tarfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import zstandard

from portside import agents
from portside.engines.guest.parcel import printable
from portside.errors import BadInput, Failure
from portside.flows import lifecycle, moving, runtime
from portside.flows.backup import envelope, manifest, members, passphrase, room
from portside.flows.backup.capture import Capture, rules_for
from portside.flows.backup.manifest import Manifest
from portside.flows.backup.target import Target
from portside.flows.change import Change
from portside.flows.context import Context
from portside.flows.job import changing
from portside.plan.sandbox import Sandbox

# A local model server may take any word for a key.
_SHORTEST_SECRET = 16


@dataclass(frozen=True)
class Written:
    name: str
    path: Path
    size: int
    with_secrets: bool

    @property
    def message(self) -> str:
        return f"{self.name} is backed up to {self.path} ({room.size_text(self.size)})."


def back_up(context: Context, name: str, file: str, *, with_secrets: bool) -> Written:
    sandbox = context.site.store.get(name)
    lifecycle.require_finished(sandbox)
    agents.get(sandbox.agent)
    return _write(context, sandbox, Target(context, file), with_secrets)


def offer(context: Context, sandbox: Sandbox) -> None:
    """At a terminal. If the backup fails, so does whatever was to follow."""
    prompter = context.prompter
    possible = sandbox.record.phase != "unfinished" and agents.find(sandbox.agent)
    if not (possible and prompter.confirm(f"Back {sandbox.name} up first?", True)):
        return
    target = None
    while target is None:
        try:
            target = Target(
                context, prompter.text("File", f"{sandbox.name}-{time.strftime('%Y-%m-%d')}.backup").strip()
            )
        except BadInput as refusal:
            prompter.warn(refusal.message, refusal.remedy)
        except Failure:
            prompter.say("Name another file.")
    with_secrets = prompter.confirm("Include its tokens and keys, under a passphrase?", True)
    prompter.done(_write(context, sandbox, target, with_secrets).message)


def _write(context: Context, sandbox: Sandbox, target: Target, with_secrets: bool) -> Written:
    site, prompter = context.site, context.prompter
    phrase = passphrase.choose(context) if with_secrets else ""
    sandbox = moving.housed(context, sandbox, writing=False)
    site.engine(sandbox).check_host()
    if not with_secrets:
        _refuse_pasted_secrets(context, sandbox)
    with room.scratch(site) as scratch:
        capture = Capture(site, scratch)
        described = _capture(context, sandbox, capture, with_secrets)
        with prompter.working("Writing the backup") as detail, target.writing() as sink:
            progress = room.counter(detail, described["homeBytes"])
            envelope.seal(sink, _compressed(_tar(described, capture, progress)), phrase)
    for name in capture.unsettled:
        prompter.warn(
            f"A program kept rewriting ~/{printable(name)}, so its copy may mix two versions.",
            "If that file matters, back up again once the program has ended.",
        )
    if with_secrets:
        prompter.say("It holds the tokens and keys, and all of it is encrypted.")
    else:
        prompter.say(
            "It holds no token or pairing key. Its conversations and files are unencrypted, so keep it private."
        )
        for paired in manifest.paired_inside(sandbox):
            prompter.say(f"After a restore, {paired.name} will need a new scan. To keep its keys, add --with-secrets.")
    return Written(sandbox.name, target.path, target.path.stat().st_size, with_secrets)


def _refuse_pasted_secrets(context: Context, sandbox: Sandbox) -> None:
    site = context.site
    path = runtime.overrides_path(site, sandbox)
    text = path.read_text(errors="replace") if path.is_file() else ""
    held = filter(None, (site.secret(sandbox, digest) for digest in manifest.credential_hashes(sandbox)))
    if any(len(secret) >= _SHORTEST_SECRET and secret in text for secret in held):
        raise BadInput(
            f"The overrides of {sandbox.name} hold one of its secrets, which would be in the backup unencrypted.",
            f"Take it out with `portside config edit {sandbox.name}`, or add --with-secrets.",
        )


def _capture(context: Context, sandbox: Sandbox, capture: Capture, with_secrets: bool) -> Manifest:
    """Copy the home, and return the manifest that goes with it."""

    def current(change: Change) -> Sandbox:
        if change.sandbox.id != sandbox.id:
            raise Failure(f"{sandbox.name} was replaced meanwhile.", "Run the command again.")
        return change.sandbox

    def copy(source: Sandbox) -> None:
        with context.prompter.working("Copying the agent's files") as detail:
            capture.take(source, rules_for(source, with_secrets=with_secrets), room.counter(detail))

    with changing(context, sandbox.name) as change:
        before = current(change)
    # The first copy holds no lock, so that a stop need not wait for it.
    failure = None
    try:
        copy(before)
    except Failure as error:
        failure = error
    with changing(context, sandbox.name) as change:
        if current(change).revision != before.revision:
            # A rollback or a rebuild may have replaced files under the copy.
            copy(change.sandbox)
        elif failure:
            raise failure
        described = manifest.describe(context, change.sandbox, with_secrets=with_secrets)
    described["homeFiles"], described["homeBytes"] = capture.count()
    try:
        manifest.sandbox_of(manifest.read(json.dumps(described).encode()))
    except BadInput as refusal:
        raise Failure(refusal.message, f"So none was written. Run `portside doctor {sandbox.name}`.") from None
    return described


def _tar(described: Manifest, capture: Capture, progress: Callable[[int], None]) -> Iterator[bytes]:
    text, first = json.dumps(described, indent=2).encode(), tarfile.TarInfo()
    first.size, first.mode, first.mtime = len(text), 0o600, int(time.time())
    yield from members.packed(manifest.NAME, first, [text])
    for chunk in capture.chunks():
        yield chunk
        progress(len(chunk))
    yield members.END


def _compressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    yield from map(compressor.compress, chunks)
    yield compressor.flush()
