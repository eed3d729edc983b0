"""Finds bots and ports that several sandboxes or accounts claim. Each conflict is one finding, however large."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from portside import channels
from portside.doctor.findings import Finding
from portside.domain.conflicts import UNKNOWN, Claim, list_claims
from portside.domain.sandbox import Sandbox
from portside.domain.wording import join_names
from portside.plan.manifest import WEBHOOK_PORT
from portside.plan.types import split_account


class _Holder(NamedTuple):
    sandbox: str
    account: str


def check_conflicts(sandboxes: Iterable[Sandbox]) -> Iterator[Finding]:
    holders: dict[Claim, list[_Holder]] = defaultdict(list)
    for sandbox in sandboxes:
        for claim in list_claims(sandbox, channels.load_manifests()):
            holders[replace(claim, channel=split_account(claim.channel)[0])].append(
                _Holder(sandbox.name, claim.channel)
            )
    sharing: dict[str, list[list[_Holder]]] = defaultdict(list)
    ports: dict[str, list[Claim]] = defaultdict(list)
    in_doubt: dict[str, set[_Holder]] = defaultdict(set)
    for claim, names in holders.items():
        if claim.key == WEBHOOK_PORT:
            ports[claim.value] += [claim] if claim.channel else []
            continue
        if claim.value != UNKNOWN and len(names) > 1:
            sharing[claim.channel].append(names)
        if Claim(claim.channel, claim.key, UNKNOWN) in holders:
            in_doubt[claim.channel].update(names)
    bots = {channel: _merge_groups(groups) for channel, groups in sharing.items()}
    for channel, groups in bots.items():
        yield from (_report_same_bot(channel, sorted(group)) for group in groups)
    for channel, doubted in in_doubt.items():
        if len(_list_sandboxes(doubted)) > 1 and not any(doubted <= group for group in bots.get(channel, ())):
            yield _report_unknown_bot(channel, _list_sandboxes(doubted))
    for port, claims in ports.items():
        listeners = [holder for claim in claims for holder in holders[claim]]
        if len(users := _list_sandboxes(listeners)) > 1:
            message = f"{join_names(users)} each listen on port {port}, and only one can have it."
            remedy = f"Give the others a different port: portside channels set NAME CHANNEL {WEBHOOK_PORT}=PORT"
            yield Finding("conflict.port", "error", message, remedy, users, _find_common_account(listeners))


def _list_sandboxes(holders: Iterable[_Holder]) -> tuple[str, ...]:
    return tuple(sorted({holder.sandbox for holder in holders}))


def _find_common_account(holders: Collection[_Holder]) -> str | None:
    accounts = {holder.account for holder in holders}
    return accounts.pop() if len(accounts) == 1 else None


def _merge_groups(groups: list[list[_Holder]]) -> list[set[_Holder]]:
    """Merge groups that overlap, since a bot is claimed by its identity and by each of its tokens."""
    memberships = defaultdict(list)
    for number, group in enumerate(groups):
        for name in group:
            memberships[name].append(number)
    unvisited, joined = dict(enumerate(groups)), []
    while unvisited:
        waiting, members = list(unvisited.popitem()[1]), set()
        while waiting:
            members.add(name := waiting.pop())
            waiting += [other for number in memberships[name] for other in unvisited.pop(number, ())]
        joined.append(members)
    return joined


def _report_same_bot(channel: str, holders: list[_Holder]) -> Finding:
    labels = [name if account == channel else f"{name} (as {account})" for name, account in holders]
    message = f"{join_names(labels)} have the same {channel} bot active, so they take each other's messages."
    names, account = _list_sandboxes(holders), _find_common_account(holders) or channel
    verb = "stop" if len(names) == len(holders) else "remove"
    remedy = f"Keep it in one, and {verb} it in the rest: portside channels {verb} {' '.join(holders[-1])}"
    return Finding("conflict.matching-token", "error", message, remedy, names, account, blocking=True)


def _report_unknown_bot(channel: str, names: tuple[str, ...]) -> Finding:
    message = f"Cannot tell whether {join_names(names)} share a {channel} bot, since not every token is known."
    remedy = f"Enter the missing token: portside channels rotate NAME {channel}"
    return Finding("conflict.unknown-token", "warning", message, remedy, names, channel)
