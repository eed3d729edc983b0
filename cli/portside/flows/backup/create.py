"""`backup`, and the offer of a backup before `destroy`."""

import json
import tarfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import zstandard

from portside import agents
from portside.domain.sandbox import Sandbox
from portside.domain.wording import format_size
from portside.engines.guest.copy_protocol import make_printable
from portside.errors import Failure, UsageError
from portside.flows.backup import envelope, manifest, passphrase, tar
from portside.flows.backup.capture import HomeCapture, build_rules
from portside.flows.backup.manifest import BackupManifest
from portside.flows.backup.output_file import OutputFile
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.deploy import agent_settings, engine_move
from portside.flows.deploy.home_capture import make_counter, open_scratch
from portside.flows.deploy.upgrade import transaction
from portside.launch import logins

# Shorter secrets are not searched for, since a local model server may accept any word as its key.
_MIN_SECRET_LENGTH = 16


@dataclass(frozen=True)
class BackupResult:
    name: str
    path: Path
    size: int

    @property
    def message(self) -> str:
        return f"{self.name} is backed up to {self.path} ({format_size(self.size)})."


def back_up(context: Context, name: str, file: str, *, with_secrets: bool) -> BackupResult:
    sandbox = context.services.store.get(name)
    sandbox.require_finished()
    agents.get(sandbox.agent)
    return _write(context, sandbox, OutputFile(context, file, sandbox.name), with_secrets)


def offer_backup(context: Context, sandbox: Sandbox) -> None:
    """Offer a backup at a terminal. Raise if it fails, so that the sandbox is not destroyed."""
    prompter = context.prompter
    possible = not sandbox.is_onboarding and agents.find(sandbox.agent)
    if not (possible and prompter.confirm(f"Back {sandbox.name} up first?", True)):
        return
    target, default = None, f"{sandbox.name}-{time.strftime('%Y-%m-%d')}.backup"
    while target is None:
        try:
            target = OutputFile(context, prompter.text("File", default).strip(), sandbox.name)
        except UsageError as refusal:
            context.warn(refusal)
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
    with open_scratch(services.store.home) as scratch:
        capture = HomeCapture(services, scratch)
        metadata = _capture_home(context, sandbox, capture, with_secrets)
        with prompter.working("Writing the backup") as detail, target.open() as sink:
            progress = make_counter(detail, metadata["homeBytes"])
            envelope.seal(sink, _compress_tar(metadata, capture, progress), phrase)
    for name in capture.unstable_files:
        summary = "A program kept rewriting a file, so its copy may mix two versions."
        remedy = "If that file matters, back up again once the program has ended."
        prompter.warn(summary, remedy, detail=f"The file is ~/{make_printable(name)}.")
    if with_secrets:
        prompter.say("It holds the tokens and keys, and all of it is encrypted.")
    else:
        prompter.say("It holds no token or pairing key. Conversations and files are unencrypted, so keep it private.")
        for paired in manifest.list_paired_inside(sandbox):
            prompter.say(f"After a restore, {paired.name} will need a new scan. To keep its keys, add --with-secrets.")
    for _, service in logins.list_logins(sandbox):
        prompter.say(f"A login cannot be copied, so a restore will ask for a new one at {service.name}.")
    return BackupResult(sandbox.name, target.path, target.path.stat().st_size)


def _refuse_pasted_secrets(context: Context, sandbox: Sandbox) -> None:
    services = context.services
    path = agent_settings.get_overrides_path(services, sandbox)
    text = path.read_text(errors="replace") if path.is_file() else ""
    secrets = manifest.reveal_secrets(services, sandbox)
    if any(len(secret) >= _MIN_SECRET_LENGTH and secret in text for secret in secrets):
        summary = f"The overrides of {sandbox.name} hold one of its secrets, which would be in the backup unencrypted."
        raise UsageError(summary, f"Take it out with `portside config edit {sandbox.name}`, or add --with-secrets.")


def _capture_home(context: Context, sandbox: Sandbox, capture: HomeCapture, with_secrets: bool) -> BackupManifest:
    """Copy the home, and return the manifest that goes with it."""

    def current(change: SandboxTransaction) -> Sandbox:
        if change.sandbox.id != sandbox.id:
            raise Failure(f"{sandbox.name} was replaced meanwhile.", "Run the command again.")
        return change.sandbox

    def copy(source: Sandbox) -> None:
        with context.prompter.working("Copying the agent's files") as detail:
            capture.copy_home(source, build_rules(source, with_secrets=with_secrets), make_counter(detail))

    with transaction(context, sandbox.name, read_only=True) as change:
        before = current(change)
    # The first copy holds no lock, so that a stop need not wait for it.
    failure = None
    try:
        copy(before)
    except Failure as error:
        failure = error
    with transaction(context, sandbox.name, read_only=True) as change:
        if current(change).revision != before.revision:
            # A rollback or a rebuild may have replaced files under the copy.
            copy(change.sandbox)
        elif failure:
            raise failure
        metadata = manifest.build(context, change.sandbox, with_secrets=with_secrets)
    metadata["homeFiles"], metadata["homeBytes"] = capture.count()
    try:
        manifest.to_sandbox(manifest.parse(json.dumps(metadata).encode()))
    except UsageError as refusal:
        remedy = f"No backup was written. Run `portside doctor {sandbox.name}`."
        raise Failure(refusal.summary, remedy, detail=refusal.detail) from None
    return metadata


def _compress_tar(metadata: BackupManifest, capture: HomeCapture, progress: Callable[[int], None]) -> Iterator[bytes]:
    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    text, header = json.dumps(metadata, indent=2).encode(), tarfile.TarInfo()
    header.size, header.mode, header.mtime = len(text), 0o600, int(time.time())
    yield from map(compressor.compress, tar.pack_member(manifest.NAME, header, [text]))
    for chunk in capture.iter_chunks():
        yield compressor.compress(chunk)
        progress(len(chunk))
    yield compressor.compress(tar.END) + compressor.flush()
