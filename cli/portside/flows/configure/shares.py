"""`share`: lets the agent see a folder of the host."""

import os
from dataclasses import replace
from itertools import count
from pathlib import Path

from portside.domain.sandbox import Sandbox, Share
from portside.engines import repositories
from portside.errors import UsageError
from portside.flows.configure.share_checks import ShareRisk, find_risk, find_socket
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.core.wait import wait_for_channels
from portside.flows.deploy.apply import apply_with_rollback
from portside.flows.deploy.upgrade import transaction
from portside.launch.shares import find_engine_error, find_mount_error, get_guest_path

_REFUSED = "Cannot share that folder."


def describe(share: Share) -> str:
    return f"{share.path} at {get_guest_path(share)}, {'writable' if share.writable else 'read-only'}"


def list_shares(context: Context, name: str) -> list[str]:
    sandbox = context.services.store.get(name)
    reasons = {share: find_mount_error(context.services, sandbox, share) for share in sandbox.record.shares}
    return [describe(share) + (f"; left out, since {reason}" if reason else "") for share, reason in reasons.items()]


def add(context: Context, name: str, folder: str, *, writable: bool, force: bool = False) -> tuple[Share, bool]:
    """Return the share, and whether anything changed."""
    path = os.path.realpath(_parse_folder(folder))
    with transaction(context, name) as change:
        sandbox = change.sandbox
        earlier = next((each for each in sandbox.record.shares if each.path == path), None)
        share = build_share(context, sandbox, path, writable=writable, force=force)
        if earlier and earlier.writable == writable:
            if share != earlier:
                shares = tuple(share if each == earlier else each for each in sandbox.record.shares)
                change.commit(sandbox.with_record(shares=shares))
            return share, False
        others = tuple(each for each in sandbox.record.shares if each != earlier)
        if earlier and not writable:
            _apply_without_rollback(change, (*others, share))
        else:
            apply_with_rollback(change, sandbox.with_record(shares=(*others, share)))
        warn_about_share(context, share, others)
        return share, True


def build_share(context: Context, sandbox: Sandbox, path: str, *, writable: bool, force: bool) -> Share:
    """Return the share of a real path, or raise if the sandbox may not have it."""
    if reason := context.services.engine(sandbox).explain_no_shares():
        raise UsageError(f"{sandbox.name} cannot share folders: {reason}.", "Copy files in with `portside cp`.")
    earlier = next((each for each in sandbox.record.shares if each.path == path), None)
    share = replace(earlier or Share(path, _find_free_name(sandbox, Path(path).name or "root")), writable=writable)
    if reason := find_mount_error(context.services, sandbox, share):
        raise UsageError(_REFUSED, _suggest_remedy(context, sandbox, share), detail=f"{path}: {reason}.")
    # Only more access is checked, so a folder that is already shared can always be made read-only.
    widens = not earlier or (writable and not earlier.writable)
    if widens and not force and (risk := find_risk(Path(path), writable=writable)):
        raise UsageError(_REFUSED, _suggest_risk_remedy(risk), detail=f"{path}: {risk.reason}.")
    return replace(share, forced=share.forced or force)


def remove(context: Context, name: str, folder: str) -> Share | None:
    """Remove a share, given by its path on the host, or by its path or name in the sandbox."""
    given = _parse_folder(folder)
    with transaction(context, name) as change:
        shares = change.sandbox.record.shares
        known = {key: share for share in shares for key in (share.name, get_guest_path(share))}
        known |= {share.path: share for share in shares}
        spellings = (os.path.normpath(given), os.path.realpath(given), folder.rstrip("/"))
        share = next((known[key] for key in spellings if key in known), None)
        if share:
            _apply_without_rollback(change, tuple(each for each in shares if each != share))
        elif shares:
            context.prompter.say("\n  ".join([f"{change.sandbox.name} still has:", *map(describe, shares)]))
        return share


def _apply_without_rollback(change: SandboxTransaction, shares: tuple[Share, ...]) -> None:
    """Narrow the shares. Unlike other changes, this is not undone if the agent then fails."""
    change.commit(change.sandbox.with_record(shares=shares))
    if (report := change.reload()) and report.agent == "running":
        wait_for_channels(change.context, change.sandbox, (), 0)


def _parse_folder(folder: str) -> Path:
    if not folder:
        raise UsageError("DIR is empty.", "Name a folder, such as ~/Documents/notes.")
    return Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 - Path's raises for an unknown user


def _find_free_name(sandbox: Sandbox, wanted: str) -> str:
    taken = {share.name for share in sandbox.record.shares}
    # Cut short, to leave room for the number within the limit on a file's name.
    numbered = (f"{wanted[:60]}-{number}" for number in count(2))
    return next(name for name in numbered if name not in taken) if wanted in taken else wanted


def _suggest_remedy(context: Context, sandbox: Sandbox, share: Share) -> str:
    if os.path.isfile(share.path):  # noqa: PTH113 - Path's raises for a folder that cannot be searched
        return f"Share the folder that holds it, or copy it in: portside cp FILE {sandbox.name}:"
    if not os.access(share.path, os.R_OK):
        return "Check the path and its permissions."
    if find_mount_error(context.services, sandbox, share) == find_engine_error(context.services, sandbox, share):
        return "Fix that, or copy the files in with `portside cp`."
    if share.writable and not find_mount_error(context.services, sandbox, replace(share, writable=False)):
        return "The agent could run code outside its sandbox that way. Leave out --write, or share another folder."
    return "The agent could reach your tokens that way. Share a folder that holds only what it needs."


def _suggest_risk_remedy(risk: ShareRisk) -> str:
    if risk.needs_write:
        return "The agent could run code outside its sandbox that way. Leave out --write, or add --force."
    return "The agent could use them and send them on. Share a folder that holds only what it needs, or add --force."


def warn_about_share(context: Context, share: Share, others: tuple[Share, ...]) -> None:
    prompter = context.prompter
    if share.name != Path(share.path).name:
        prompter.say(f"Another shared folder has that name, so this one is named {share.name}.")
    for other in others:
        for outer, inner in ((share, other), (other, share)):
            if outer.writable and not inner.writable and Path(inner.path).is_relative_to(outer.path):
                detail = f"{inner.path} is read-only, but the agent can write to it through {get_guest_path(outer)}."
                prompter.warn("Two shares overlap.", detail=detail)
    for note in repositories.protect(Path(share.path)).notes if share.writable else ():
        prompter.warn(note)
    if socket := find_socket(Path(share.path)):
        prompter.warn(
            "The folder lets the agent reach a program outside the sandbox.",
            "Move it out of the folder, unless the agent is meant to use it.",
            detail=f"{socket} is a socket or named pipe, which works even in a read-only share.",
        )
