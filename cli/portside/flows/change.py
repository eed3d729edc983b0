"""A change to one sandbox: under its lock, one revision at a time."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from portside import channels
from portside.errors import Failure
from portside.files import DiskFull, release_reserve
from portside.flows.context import Context
from portside.plan.conflicts import claims_of, refuse_shared_port
from portside.plan.sandbox import Sandbox, normalise_name
from portside.plan.types import hash_of
from portside.supervisor import handle
from portside.supervisor.control import NotInForce, Report

_PATIENCE = 900


@dataclass
class Change:
    context: Context
    # As last committed.
    sandbox: Sandbox
    # A secret whose file was lost has come back. That changes no entry, so the next commit must make a revision anyway.
    regained_secret: bool = False

    def commit(self, sandbox: Sandbox, exclusive: Collection[str] = ()) -> bool:
        """Return whether that changed anything. `exclusive` channels claim their bots, or are refused."""
        if self.sandbox.revision and sandbox == self.sandbox and not self.regained_secret:
            return False
        refuse_shared_port(sandbox, channels.manifests(), exclusive)
        claims = claims_of(sandbox, channels.manifests())
        store = self.context.site.store
        try:
            self.sandbox = store.save(sandbox, claims, exclusive=exclusive)
        except DiskFull:
            if sandbox.record.running or not self.sandbox.record.running:
                raise
            # It may be this very agent that fills the disk.
            release_reserve(store.home)
            self.sandbox = store.save(sandbox, claims, exclusive=exclusive)
        self.regained_secret = False
        return True

    def keep(self, secret: str) -> str:
        """Store a secret for the next commit to refer to. If none does, it is swept away."""
        secrets, digest = self.context.site.store.secrets, hash_of(secret)
        if digest in self.sandbox.hashes() and secrets.get(self.sandbox.id, digest) is None:
            self.regained_secret = True
        return secrets.put(self.sandbox.id, secret)

    def refuse_conflicts(self, sandbox: Sandbox, channel_ids: Collection[str]) -> None:
        """An early look, before anything is asked of a provider or stopped. The commit has the last word."""
        refuse_shared_port(sandbox, channels.manifests(), channel_ids)
        claims = [claim for claim in claims_of(sandbox, channels.manifests()) if claim.channel in channel_ids]
        clashes = self.context.site.store.clashes(sandbox.id, claims)
        for clash in clashes:
            if clash.kind == "matching-token":
                raise clash.refusal()
        for clash in clashes:
            self.context.prompter.warn(clash.message, "If it does, the two will take each other's messages.")

    def reload(self) -> Report | None:
        """Return once the last commit is in force. None when the sandbox is not running."""
        try:
            report = handle.reload(self.context.site, self.sandbox) if self.sandbox.record.running else None
        except NotInForce as failure:
            raise NotInForce(f"The change is saved, but not yet in force. {failure.message}", failure.remedy) from None
        if leftovers := self.sandbox.record.leftovers:
            if self.sandbox.settled:
                self.context.site.engine(self.sandbox).import_state(self.sandbox.instance, leftovers, None)
            self.commit(self.sandbox.with_record(leftovers=()))
            return self.reload()
        return report


@contextmanager
def change_lock(context: Context, name: str) -> Iterator[None]:
    name = normalise_name(name)
    store = context.site.store

    def waiting() -> None:
        context.prompter.say(f"Waiting for another command that is changing {name}.")

    with store.change_lock(name, _PATIENCE, waiting) as held:
        if not held:
            raise Failure(f"Another command is still changing {name}.", "Let it finish, or end it, then try again.")
        try:
            yield
        finally:
            # Tidying is repeated by the next change, so its failure must not hide how this one went.
            with suppress(Failure, OSError):
                if sandbox := store.find(name):
                    store.tidy(sandbox)
