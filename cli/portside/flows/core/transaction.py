"""A change to one sandbox: under its lock, one revision at a time."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from portside import channels
from portside.domain.conflicts import check_unique_ports, list_claims
from portside.domain.sandbox import Sandbox, normalise_name
from portside.domain.secret import Secret
from portside.errors import Failure
from portside.files import DiskFull, release_reserve
from portside.flows.core.context import Context
from portside.plan.types import hash_text
from portside.supervisor.client import control
from portside.supervisor.protocol import NotApplied, SupervisorStatus

_LOCK_TIMEOUT = 900


@dataclass
class SandboxTransaction:
    context: Context
    # As last committed.
    sandbox: Sandbox
    # A secret whose file was lost has come back. That changes no entry, so the next commit must make a revision anyway.
    secret_restored: bool = False

    def commit(self, sandbox: Sandbox, exclusive: Collection[str] = ()) -> bool:
        """Save it as the next revision, and return whether that changed anything.

        The store refuses if another process has saved since this transaction last read or wrote the sandbox.
        The `exclusive` channels claim their bots, or are refused.
        """
        sandbox = replace(sandbox, revision=self.sandbox.revision)
        if self.sandbox.revision and sandbox == self.sandbox and not self.secret_restored:
            return False
        check_unique_ports(sandbox, channels.load_manifests(), exclusive)
        claims = list_claims(sandbox, channels.load_manifests())
        store = self.context.services.store
        try:
            self.sandbox = store.save(sandbox, claims, exclusive=exclusive)
        except DiskFull:
            if sandbox.record.running or not self.sandbox.record.running:
                raise
            # It may be this very agent that fills the disk.
            release_reserve(store.home)
            self.sandbox = store.save(sandbox, claims, exclusive=exclusive)
        self.secret_restored = False
        return True

    def put_secret(self, secret: Secret | str) -> str:
        """Store a secret, and return its hash. It is deleted again unless a commit refers to it."""
        secrets = self.context.services.store.secrets
        digest = secret.hash if isinstance(secret, Secret) else hash_text(secret)
        if digest in self.sandbox.secret_hashes() and secrets.get(self.sandbox.id, digest) is None:
            self.secret_restored = True
        return secrets.put(self.sandbox.id, secret)

    def refuse_conflicts(self, sandbox: Sandbox, channel_ids: Collection[str]) -> None:
        """An early look, before anything is asked of a provider or stopped. The commit has the last word."""
        check_unique_ports(sandbox, channels.load_manifests(), channel_ids)
        claims = [claim for claim in list_claims(sandbox, channels.load_manifests()) if claim.channel in channel_ids]
        clashes = self.context.services.store.find_conflicts(sandbox.id, claims)
        for clash in clashes:
            if clash.kind == "matching-token":
                raise clash.to_error()
        for clash in clashes:
            self.context.prompter.warn(clash.message, "If it does, the two will take each other's messages.")

    def reload(self) -> SupervisorStatus | None:
        """Return once the last commit is in force. None when the sandbox is not running."""
        try:
            report = control.reload(self.context.services, self.sandbox) if self.sandbox.record.running else None
        except NotApplied as failure:
            raise NotApplied(f"The change is saved, but not yet in force. {failure.message}", failure.remedy) from None
        if leftovers := self.sandbox.record.pending_deletions:
            if self.sandbox.is_provisioned:
                self.context.services.engine(self.sandbox).import_state(self.sandbox.instance, leftovers, None)
            self.commit(self.sandbox.with_record(pending_deletions=()))
            return self.reload()
        return report


@contextmanager
def change_lock(context: Context, name: str) -> Iterator[None]:
    name = normalise_name(name)
    store = context.services.store

    def waiting() -> None:
        context.prompter.say(f"Waiting for another command that is changing {name}.")

    with store.change_lock(name, _LOCK_TIMEOUT, waiting) as held:
        if not held:
            raise Failure(f"Another command is still changing {name}.", "Let it finish, or end it, then try again.")
        try:
            yield
        finally:
            # Tidying is repeated by the next change, so its failure must not hide how this one went.
            with suppress(Failure, OSError):
                if sandbox := store.find(name):
                    store.collect_garbage(sandbox)
