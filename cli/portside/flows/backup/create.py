"""`backup`, and the offer of one before `destroy`."""

import json
import tarfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import zstandard

from portside import agents
from portside.domain.sandbox import Sandbox
from portside.engines.guest.copy_protocol import make_printable
from portside.errors import Failure, UsageError
from portside.flows.backup import disk_space, envelope, manifest, passphrase, tar
from portside.flows.backup.capture import HomeCapture, build_rules
from portside.flows.backup.manifest import BackupManifest
from portside.flows.backup.output_file import OutputFile
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.deploy import engine_move, prepare
from portside.flows.deploy.upgrade import transaction

# A local model server may take any word for a key.
_MIN_SECRET_LENGTH = 16


@dataclass(frozen=True)
class BackupResult:
    name: str
    path: Path
    size: int
    with_secrets: bool

    @property
    def message(self) -> str:
        return f"{self.name} is backed up to {self.path} ({disk_space.format_size(self.size)})."


def back_up(context: Context, name: str, file: str, *, with_secrets: bool) -> BackupResult:
    sandbox = context.services.store.get(name)
    sandbox.require_finished()
    agents.get(sandbox.agent)
    return _write(context, sandbox, OutputFile(context, file), with_secrets)


def offer_backup(context: Context, sandbox: Sandbox) -> None:
    """At a terminal. If the backup fails, so does whatever was to follow."""
    prompter = context.prompter
    possible = not sandbox.is_onboarding and agents.find(sandbox.agent)
    if not (possible and prompter.confirm(f"Back {sandbox.name} up first?", True)):
        return
    target = None
    while target is None:
        try:
            target = OutputFile(
                context, prompter.text("File", f"{sandbox.name}-{time.strftime('%Y-%m-%d')}.backup").strip()
            )
        except UsageError as refusal:
            prompter.warn(refusal.message, refusal.remedy)
        except Failure:
            prompter.say("Name another file.")
    with_secrets = prompter.confirm("Include its tokens and keys, under a passphrase?", True)
    prompter.done(_write(context, sandbox, target, with_secrets).message)


def _write(context: Context, sandbox: Sandbox, target: OutputFile, with_secrets: bool) -> BackupResult:
    services, prompter = context.services, context.prompter
    phrase = passphrase.choose(context) if with_secrets else ""
    sandbox = engine_move.ensure_home(context, sandbox, writing=False)
    services.engine(sandbox).check_host()
    if not with_secrets:
        _refuse_pasted_secrets(context, sandbox)
    with disk_space.open_scratch(services) as scratch:
        capture = HomeCapture(services, scratch)
        described = _capture_home(context, sandbox, capture, with_secrets)
        with prompter.working("Writing the backup") as detail, target.open() as sink:
            progress = disk_space.make_counter(detail, described["homeBytes"])
            envelope.seal(sink, _compress(_stream_tar(described, capture, progress)), phrase)
    for name in capture.unstable_files:
        prompter.warn(
            f"A program kept rewriting ~/{make_printable(name)}, so its copy may mix two versions.",
            "If that file matters, back up again once the program has ended.",
        )
    if with_secrets:
        prompter.say("It holds the tokens and keys, and all of it is encrypted.")
    else:
        prompter.say(
            "It holds no token or pairing key. Its conversations and files are unencrypted, so keep it private."
        )
        for paired in manifest.list_paired_inside(sandbox):
            prompter.say(f"After a restore, {paired.name} will need a new scan. To keep its keys, add --with-secrets.")
    return BackupResult(sandbox.name, target.path, target.path.stat().st_size, with_secrets)


def _refuse_pasted_secrets(context: Context, sandbox: Sandbox) -> None:
    services = context.services
    path = prepare.get_overrides_path(services, sandbox)
    text = path.read_text(errors="replace") if path.is_file() else ""
    held = filter(None, (services.get_secret(sandbox, digest) for digest in manifest.list_secret_hashes(sandbox)))
    if any(len(secret) >= _MIN_SECRET_LENGTH and secret in text for secret in held):
        raise UsageError(
            f"The overrides of {sandbox.name} hold one of its secrets, which would be in the backup unencrypted.",
            f"Take it out with `portside config edit {sandbox.name}`, or add --with-secrets.",
        )


def _capture_home(context: Context, sandbox: Sandbox, capture: HomeCapture, with_secrets: bool) -> BackupManifest:
    """Copy the home, and return the manifest that goes with it."""

    def current(change: SandboxTransaction) -> Sandbox:
        if change.sandbox.id != sandbox.id:
            raise Failure(f"{sandbox.name} was replaced meanwhile.", "Run the command again.")
        return change.sandbox

    def copy(source: Sandbox) -> None:
        with context.prompter.working("Copying the agent's files") as detail:
            capture.copy_home(source, build_rules(source, with_secrets=with_secrets), disk_space.make_counter(detail))

    with transaction(context, sandbox.name) as change:
        before = current(change)
    # The first copy holds no lock, so that a stop need not wait for it.
    failure = None
    try:
        copy(before)
    except Failure as error:
        failure = error
    with transaction(context, sandbox.name) as change:
        if current(change).revision != before.revision:
            # A rollback or a rebuild may have replaced files under the copy.
            copy(change.sandbox)
        elif failure:
            raise failure
        described = manifest.build(context, change.sandbox, with_secrets=with_secrets)
    described["homeFiles"], described["homeBytes"] = capture.count()
    try:
        manifest.to_sandbox(manifest.parse(json.dumps(described).encode()))
    except UsageError as refusal:
        raise Failure(refusal.message, f"So none was written. Run `portside doctor {sandbox.name}`.") from None
    return described


def _stream_tar(metadata: BackupManifest, capture: HomeCapture, progress: Callable[[int], None]) -> Iterator[bytes]:
    text, first = json.dumps(metadata, indent=2).encode(), tarfile.TarInfo()
    first.size, first.mode, first.mtime = len(text), 0o600, int(time.time())
    yield from tar.pack_member(manifest.NAME, first, [text])
    for chunk in capture.iter_chunks():
        yield chunk
        progress(len(chunk))
    yield tar.END


def _compress(chunks: Iterator[bytes]) -> Iterator[bytes]:
    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    yield from map(compressor.compress, chunks)
    yield compressor.flush()
