"""Checks that each shared folder can be mounted, and exposes no credentials."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding
from portside.flows.configure.share_checks import find_known_risk
from portside.launch import shares


def check_shares(target: CheckContext) -> Iterator[Finding]:
    for share in target.record.shares:
        command = f"portside share {target.name} {shlex.quote(share.path)}"
        if reason := shares.find_mount_error(target.services, target.sandbox, share):
            message, detail = "A shared folder is unavailable.", f"{share.path} cannot be shared: {reason}."
            remedy = f"Put it back, or run `{command} --remove`."
            yield Finding("sandbox.share-unavailable", "warning", message, remedy, detail=detail)
        elif not share.forced and (risk := find_known_risk(Path(share.path), writable=share.writable)):
            keep = "--write --force" if share.writable else "--force"
            detail = f"{share.path} is shared with the agent, and {risk.reason}."
            remedy = f"Run `{command} --remove`. To keep it, run the same with {keep} instead."
            yield Finding("sandbox.share-exposed", "warning", "A shared folder is unsafe.", remedy, detail=detail)
