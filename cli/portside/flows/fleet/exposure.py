"""Refuses the shares through which an agent could change what `apply` runs on the host, or read its env file."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from portside.errors import UsageError
from portside.flows.fleet.document import Document
from portside.flows.fleet.spec import Location, SandboxSpec
from portside.launch.shares import contains_path, find_link_within
from portside.services import Services


@dataclass(frozen=True)
class GuardedFile:
    label: str
    path: Path
    # Whether reading it does harm too, and not only changing it.
    is_secret: bool = False

    def is_exposed(self, share: str, *, writable: bool) -> bool:
        if contains_path(Path(share), Path(os.path.realpath(self.path))):
            return writable or self.is_secret
        return writable and bool(find_link_within(Path(share), self.path.absolute()))

    @property
    def risk(self) -> str:
        return "read the secrets in it" if self.is_secret else "make `apply` run its own command on the host"


def check_new_shares(
    document: Document, location: Location, old: SandboxSpec | None, new: SandboxSpec, files: Sequence[GuardedFile]
) -> None:
    """Report each share that the entry adds or makes writable, if it exposes one of the files."""
    for path, share in new.shares.items():
        had = old.shares.get(path) if old else None
        if share.forced or (had and had.writable >= share.writable):
            continue
        for file in files:
            if file.is_exposed(path, writable=share.writable):
                summary = f"The folder holds {file.label}, so the agent could {file.risk}."
                remedy = "Move that file, share another folder, or add `force: true`."
                document.report((*location, "shares", share.index), f"{summary} {remedy}")


def list_exposures(services: Services, files: Sequence[GuardedFile]) -> Iterator[UsageError]:
    """Yield an error for each stored share that exposes a file. A `force` in the file may be the agent's."""
    for sandbox in services.store.list_readable():
        for share in sandbox.record.shares:
            for file in () if share.forced else files:
                if file.is_exposed(share.path, writable=share.writable):
                    write = " --write" * share.writable
                    command = f"portside share {sandbox.name} {shlex.quote(share.path)}{write} --force"
                    yield UsageError(
                        f"A folder that is shared with {sandbox.name} holds {file.label}, so it could {file.risk}.",
                        f"Check that file, and move it out of the folder. To accept the risk: {command}",
                        detail=f"The file is {file.path}.",
                    )
