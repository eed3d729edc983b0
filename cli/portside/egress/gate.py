"""The policy in force: which calls it admits, and which live ones end when it changes."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus

from portside.egress.hosts import Endpoint, address_in, covers, is_local_name, is_public, unwrapped
from portside.egress.journal import Journal, Kind
from portside.egress.lookup import PrivateAddress
from portside.egress.policy import Credential, Policy, Rule
from portside.egress.rules import Guard, Question
from portside.egress.swap import Swap, bindings_at
from portside.errors import TlsFailure
from portside.net import add_start_hint, failures
from portside.plan.hosts import NO_RULE

_SECONDS_TO_END = 5.0
_PRIVATE = "it leads to a private address"
_NO_REMEDY = "Those stay closed in every mode."


class Denial(Exception):
    """The proxy's own answer to a request: a status, and one line that is safe to show."""

    def __init__(self, status: int, line: str) -> None:
        super().__init__(line)
        self.status = status
        self.body = f"Portside: {line}\n".encode()
        self.content_type = "text/plain"
        # Clients drop the body of a refused CONNECT, but many show its status line.
        self.phrase = f"Forbidden. Portside {line}" if status == 403 else HTTPStatus(status).phrase


@dataclass(eq=False)
class Call:
    """One request, WebSocket or tunnel, for as long as it lasts."""

    endpoint: Endpoint
    # Every rule that admitted it, the most exact first.
    rules: list[Rule]
    swap: Swap
    tunnelled: bool
    hang_up: Callable[[], None]
    moved_at: float = field(default_factory=time.monotonic)

    def moved(self) -> None:
        self.moved_at = time.monotonic()

    @property
    def credentials(self) -> list[Credential]:
        return [credential for credential, _ in self.swap.made]

    @property
    def owners(self) -> list[str]:
        """Whose secrets went out."""
        return list(dict.fromkeys(credential.owner for credential in self.credentials))

    @property
    def rule(self) -> Rule:
        """Where owners share a host, a call belongs to the one whose secret it carries."""
        return next((rule for rule in self.rules if rule.owner in self.owners), self.rules[0])

    @property
    def private(self) -> bool:
        return any(rule.private for rule in self.rules)

    @property
    def unlisted(self) -> bool:
        """Only the open mode admits it."""
        return all(rule.host == "*" for rule in self.rules)


class Gate:
    def __init__(self, policy: Policy, journal: Journal) -> None:
        self.policy = policy
        self.journal = journal
        self._live: dict[Call, asyncio.Task[object]] = {}
        # The lasting questions to which a provider has said yes, each with its subjects.
        self.confirmed: set[tuple[Question, tuple[str, ...]]] = set()
        self.adopt(policy)

    def admit(self, endpoint: Endpoint) -> list[Rule]:
        if rules := self._rules_for(endpoint):
            return rules
        host = endpoint.host
        if is_local_name(host) or (address_in(host) and not is_public(host)):
            raise self._refuse(endpoint, "", _PRIVATE)
        if pattern := self._denial_of(endpoint):
            raise self._refuse(endpoint, "", "it is denied", f"'{pattern}'" if "*" in pattern else pattern)
        raise self._refuse(endpoint, "", NO_RULE, host if endpoint.port in (80, 443) else str(endpoint))

    def decrypts(self, endpoint: Endpoint) -> bool:
        return bool(bindings_at(self.policy, endpoint) or self.guards_at(endpoint))

    def guards_at(self, endpoint: Endpoint) -> list[Guard]:
        at_port = (guard for guard in self.policy.guards if guard.port == endpoint.port)
        return [guard for guard in at_port if any(covers(host, endpoint.host) for host in guard.hosts)]

    @contextmanager
    def call(
        self, endpoint: Endpoint, hang_up: Callable[[], None], *, tls: bool = False, tunnelled: bool = False
    ) -> Iterator[Call]:
        """Admit a call, and watch over the task that makes it."""
        call = Call(endpoint, self.admit(endpoint), Swap(self.policy, endpoint, tls=tls), tunnelled, hang_up)
        task = asyncio.current_task()
        assert task is not None
        self._live[call] = task
        try:
            yield call
        finally:
            del self._live[call]

    def failed(self, call: Call, error: BaseException) -> Denial:
        """Note why the upstream was not reached. The error's own text may quote a URL, so it is never used."""
        owner = next(iter(call.owners), call.rule.owner)
        if isinstance(error, PrivateAddress):
            return self._refuse(call.endpoint, owner, _PRIVATE)
        route = self.policy.uplink.route(call.endpoint.host, call.endpoint.port, allow_lan=call.private)
        failure = failures.explain(route, error)
        kind: Kind = "tls" if isinstance(failure, TlsFailure) else "unreachable"
        remedy = add_start_hint(failure.remedy, self.policy.sandbox)
        self.journal.note(kind, call.endpoint, owner, detail=failure.message, remedy=remedy)
        self.journal.say(failure.message)
        return Denial(502, f"{failure.message} {remedy}")

    def replied(self, call: Call, status: int, error: str = "") -> None:
        if any(status in each.refusals or error in each.refusals for each in call.credentials):
            status = 401
        # A token endpoint refuses a key with 400, and the proxy wrote all the rest of that request.
        if status == 400 and any(slot.kind == "assertion" for _, slot in call.swap.made):
            status = 401
        for owner in call.owners:
            self.journal.note("reply", call.endpoint, owner, status=status)

    def adopt(self, policy: Policy) -> None:
        kept = {(credential.owner, credential.secret) for credential in policy.credentials}
        self.journal.forget_replies(
            {old.owner for old in self.policy.credentials if (old.owner, old.secret) not in kept}
        )
        self.confirmed.clear()
        for sighting in policy.learned:
            self.journal.learn(sighting)
        self.policy = policy

    async def enforce(self, policy: Policy) -> None:
        """Adopt the policy, and return once the calls that it no longer covers have ended."""
        self.adopt(policy)
        for call in self._live:
            call.swap.follow(policy)
        await self._end([call for call in self._live if not self._stands(call)])

    def end_quietest(self, seconds: float, *, decrypted: bool = False) -> bool:
        """Make room, if a call has been silent for so long. Leaked connections must not cut the agent off for good."""
        calls = (call for call in self._live if not decrypted or self.decrypts(call.endpoint))
        call = min(calls, key=lambda call: call.moved_at, default=None)
        if call is None or time.monotonic() - call.moved_at < seconds:
            return False
        self.journal.say(f"Closed a silent connection to {call.endpoint}, to make room for a new one.")
        # It takes a moment to end, and must not make room twice.
        call.moved()
        call.hang_up()
        self._live[call].cancel()
        return True

    async def end_all(self) -> None:
        await self._end(list(self._live))

    async def _end(self, calls: list[Call]) -> None:
        for call in calls:
            call.hang_up()
            self._live[call].cancel()
        if calls:
            await asyncio.wait([self._live[call] for call in calls], timeout=_SECONDS_TO_END)

    def _stands(self, call: Call) -> bool:
        rules = self._rules_for(call.endpoint)
        return (
            # Another owner's wildcard must not keep a stopped channel connected.
            any(rule.owner == call.rule.owner for rule in rules)
            and (not call.private or any(rule.private for rule in rules))
            and call.swap.stands()
            # A tunnel would go on carrying a new credential's placeholder unswapped.
            and not (call.tunnelled and self.decrypts(call.endpoint))
        )

    def _denial_of(self, endpoint: Endpoint) -> str | None:
        host = unwrapped(endpoint.host)
        return next((pattern for pattern in self.policy.denied if covers(pattern, host)), None)

    def _rules_for(self, endpoint: Endpoint) -> list[Rule]:
        if self._denial_of(endpoint):
            return []
        rules = [rule for rule in self.policy.rules if endpoint.port in rule.ports and covers(rule.host, endpoint.host)]
        return sorted(rules, key=lambda rule: (rule.host.startswith("*"), -len(rule.host)))

    def _refuse(self, endpoint: Endpoint, owner: str, reason: str, to_allow: str = "") -> Denial:
        command = f"portside network allow {self.policy.sandbox} {to_allow}"
        remedy = f"The sandbox's owner can run: {command}" if to_allow else _NO_REMEDY
        self.journal.note("refused", endpoint, owner, detail=reason)
        self.journal.say(f"Refused {endpoint}: {reason}. {remedy}")
        return Denial(403, f"refused {endpoint}: {reason}. {remedy}")
