"""Finds bots and ports that several sandboxes claim. Each conflict is one finding, however many share it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from portside import channels
from portside.doctor.findings import Finding, join_names
from portside.domain.conflicts import UNKNOWN, Claim, list_claims
from portside.domain.sandbox import Sandbox
from portside.plan.manifest import WEBHOOK_PORT


def check_conflicts(sandboxes: Iterable[Sandbox]) -> Iterator[Finding]:
    holders: dict[Claim, list[str]] = defaultdict(list)
    for sandbox in sandboxes:
        for claim in list_claims(sandbox, channels.load_manifests()):
            holders[claim].append(sandbox.name)
    sharing: dict[str, list[list[str]]] = defaultdict(list)
    ports: dict[str, list[Claim]] = defaultdict(list)
    in_doubt: dict[str, set[str]] = defaultdict(set)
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
        yield from (_report_same_bot(channel, tuple(sorted(group))) for group in groups)
    for channel, doubted in in_doubt.items():
        if len(doubted) > 1 and not any(doubted <= group for group in bots.get(channel, ())):
            yield _report_unknown_bot(channel, tuple(sorted(doubted)))
    for port, claims in ports.items():
        if len(users := sorted({name for claim in claims for name in holders[claim]})) > 1:
            message = f"{join_names(users)} each listen on port {port}, and only one can have it."
            remedy = f"Give the others a different port: portside channels set NAME CHANNEL {WEBHOOK_PORT}=PORT"
            channel_id = claims[0].channel if len(claims) == 1 else None
            yield Finding("conflict.port", "error", message, remedy, tuple(users), channel_id)


def _merge_groups(groups: list[list[str]]) -> list[set[str]]:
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


def _report_same_bot(channel: str, names: tuple[str, ...]) -> Finding:
    message = f"{join_names(names)} have the same {channel} bot active, so they take each other's messages."
    remedy = f"Keep it in one, and stop it in the rest: portside channels stop {names[-1]} {channel}"
    return Finding("conflict.matching-token", "error", message, remedy, names, channel, blocking=True)


def _report_unknown_bot(channel: str, names: tuple[str, ...]) -> Finding:
    message = f"Cannot tell whether {join_names(names)} share a {channel} bot, since not every token is known."
    remedy = f"Enter the missing token: portside channels rotate NAME {channel}"
    return Finding("conflict.unknown-token", "warning", message, remedy, names, channel)
