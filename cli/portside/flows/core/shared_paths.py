"""Keeps one sandbox's data out of the folders that are shared with another."""

from collections.abc import Collection
from pathlib import Path

from portside.errors import UsageError
from portside.launch.shares import contains_path
from portside.services import Services


def refuse_shared(services: Services, path: Path, what: str, allowed: Collection[str] = ()) -> None:
    """Raise if a sandbox that is not `allowed` could read `what` at this real path, now or once it starts."""
    for sandbox in services.store.list_readable():
        for share in sandbox.record.shares if sandbox.name not in allowed else ():
            if contains_path(Path(share.path), path):
                summary = f"The path is in a folder that is shared with {sandbox.name}, whose agent could read {what}."
                raise UsageError(summary, "Name a place that is not shared.", detail=f"The folder is {share.path}.")
