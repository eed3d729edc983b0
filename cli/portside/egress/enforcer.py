"""Allows or refuses each host by the current policy, and ends the open calls that a new policy forbids."""

import asyncio
import json
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from portside.egress.activity import ActivityRecorder
from portside.egress.budget_tally import BudgetTally
from portside.egress.events import EventLog
from portside.egress.guard_rules import Guard, ProviderQuery
from portside.egress.hosts import is_local_name, is_public
from portside.egress.inject import SecretInjector, find_slots
from portside.egress.policy import EventKind, HostRule, InviteWatch, ProxyCredential, ProxyPolicy
from portside.egress.resolver import ForbiddenAddressError, PrivateAddressError, Scope
from portside.egress.shared_sockets import SharedSockets
from portside.errors import TlsFailure
from portside.journal.requests import ALLOWED, REFUSED
from portside.journal.writer import JournalWriter
from portside.net import failures
from portside.net.proxy_settings import Route, is_loopback
from portside.parsing.hosts import (
    NO_RULE,
    PRIVATE_REASON,
    WEB_PORTS,
    Endpoint,
    is_forbidden,
    matches_host,
    parse_ip,
    unwrap_ipv4,
)
from portside.plan.accounts import are_siblings

_CANCEL_TIMEOUT = 5.0
# How often a connection that stays in use is noted in the journal again.
_RECOUNT_SECONDS = 600.0
_FORBIDDEN_REASON = "it leads to a link-local or metadata address"
_NO_REMEDY = "Those stay closed in every mode."
_LOGIN_REASON = "it is a host for logins, which only Portside calls"


class ProxyRefusal(Exception):
    """The proxy's own reply to a request: a status, and one line that is safe to show."""

    # Why, for `portside activity`. It is a fixed phrase, since the message may quote the request.
    reason = "the proxy does not permit this call"

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.body = f"Portside: {message}\n".encode()
        self.content_type = "text/plain"
        # Clients drop the body of a refused CONNECT, but many show its status line.
        self.phrase = f"Forbidden. Portside {message}" if status == 403 else HTTPStatus(status).phrase


@dataclass(eq=False)
class ProxiedCall:
    """One request, WebSocket or tunnel, for as long as it lasts."""

    enforcer: "PolicyEnforcer"
    endpoint: Endpoint
    # Every rule that allows the host, the most specific first.
    rules: list[HostRule]
    injector: SecretInjector
    tunnelled: bool
    disconnect: Callable[[], None]
    last_active: float = field(default_factory=time.monotonic)
    # The tokens of the call's login, old and new, which are scrubbed like the secrets that were injected.
    login_tokens: list[ProxyCredential] = field(default_factory=list)

    # The proxy itself makes the call, so it is no activity of the agent's.
    is_own: bool = False
    # A rule that holds for this call alone, beside the policy's.
    grant: HostRule | None = None
    # When the call was last noted in the journal, and how many secrets it had carried by then.
    _counted_at: float | None = None
    _counted_secrets: int = 0

    def touch(self) -> None:
        self.last_active = time.monotonic()
        self.count_new_secrets()
        if self._counted_at is not None and self.last_active - self._counted_at > _RECOUNT_SECONDS:
            self._note(ALLOWED, "", 0)

    def count_new_secrets(self) -> None:
        """Count the call again if it has carried another secret since, as a WebSocket that logs in by a message."""
        if self._counted_at is not None and len(self.injector.injected) > self._counted_secrets:
            self._note(ALLOWED, "", 1)

    def count(self, outcome: str = ALLOWED, detail: str = "") -> None:
        """Count the call as soon as its outcome is known, since it may stay open for days. Only the first counts."""
        if self._counted_at is None and not self.is_own:
            self._note(outcome, detail, 1)

    def _note(self, outcome: str, detail: str, calls: int) -> None:
        self._counted_at, self._counted_secrets = time.monotonic(), len(self.injector.injected)
        self.enforcer.activity.record(self.endpoint, outcome, self.owners, detail, calls)

    def read_provider_code(self, answer: str | bytearray) -> str:
        """Return the provider's own code in a JSON answer to one of the call's credentials, or "" if it has none."""
        for key in filter(None, (credential.refusal_key for credential in self.credentials)):
            with suppress(ValueError, RecursionError, LookupError, TypeError):
                return str(json.loads(answer)[key])
        return ""

    @property
    def credentials(self) -> list[ProxyCredential]:
        return [credential for credential, _ in self.injector.injected] + self.login_tokens

    @property
    def owners(self) -> list[str]:
        """The channels, model or tool keys whose secrets were injected."""
        return list(dict.fromkeys(credential.owner for credential in self.credentials))

    @property
    def rule(self) -> HostRule:
        """The rule that the call counts under. Of several, it is the one whose channel or key supplied a secret."""
        return next((rule for rule in self.rules if rule.owner in self.owners), self.rules[0])

    @property
    def private(self) -> bool:
        """True if the call may reach a private address."""
        return any(rule.private for rule in self.rules)

    @property
    def direct(self) -> bool:
        """True if the call goes to a private service that the user has opened."""
        return any(rule.direct for rule in self.rules)

    @property
    def scope(self) -> Scope:
        # An engine's name for the host's loopback may have a link-local address, as Podman's does.
        if self.direct and not is_loopback(self.endpoint.host):
            return "lan"
        return "any" if self.private else "public"

    @property
    def route(self) -> Route:
        host, port = self.endpoint.host, self.endpoint.port
        if self.direct:
            return Route(host, port, bypass="private")
        return self.enforcer.policy.proxy_settings.find_route(host, port, allow_lan=self.private)

    @property
    def unlisted(self) -> bool:
        """True if only the open mode allows the host."""
        return all(rule.host == "*" for rule in self.rules)


class PolicyEnforcer:
    def __init__(self, policy: ProxyPolicy, events: EventLog, journal: JournalWriter | None = None) -> None:
        self.policy = policy
        self.events = events
        self.journal = journal or JournalWriter(None, events.log)
        self.activity = ActivityRecorder(self.journal, policy)
        self.tally = BudgetTally(policy, self.journal, events.log)
        self.sockets = SharedSockets()
        self._active: dict[ProxiedCall, asyncio.Task[object]] = {}
        # A cache of the guards' own queries that a provider answered with yes, such as whether a person is in a group.
        self.confirmed: set[tuple[ProviderQuery, tuple[str, ...]]] = set()
        self.set_policy(policy)

    def admit(self, endpoint: Endpoint, grant: HostRule | None = None) -> list[HostRule]:
        """Return the rules that allow the endpoint. If there are none, record the refusal and raise ProxyRefusal."""
        if rules := self._find_rules(endpoint, grant):
            return rules
        refusal = self._refuse_unlisted(endpoint)
        self.activity.record(endpoint, REFUSED, detail=refusal.reason)
        raise refusal

    def _refuse_unlisted(self, endpoint: Endpoint) -> ProxyRefusal:
        host = endpoint.host
        if is_forbidden(host):
            return self._refuse(endpoint, "", _FORBIDDEN_REASON)
        if self._is_login_host(endpoint):
            return self._refuse(endpoint, "", _LOGIN_REASON)
        if pattern := self._find_deny_pattern(endpoint):
            return self._refuse(endpoint, "", "it is denied", f"'{pattern}'" if "*" in pattern else pattern)
        if is_local_name(host) or (parse_ip(host) and not is_public(host)):
            return self._refuse_private(endpoint, "")
        return self._refuse(endpoint, "", NO_RULE, host if endpoint.port in WEB_PORTS else str(endpoint))

    def should_decrypt(self, endpoint: Endpoint) -> bool:
        """Return True if the proxy must read this: to inject a secret, check or count a call, or find an invite."""
        if any(Endpoint(server.host, server.port) == endpoint for server in self.policy.model_servers):
            return True
        return bool(find_slots(self.policy, endpoint) or self.find_guards(endpoint) or self.find_watches(endpoint))

    def list_watches(self) -> list[InviteWatch]:
        return [watch for watch in self.policy.watches if time.time() < watch.expires]

    def find_watches(self, endpoint: Endpoint) -> list[InviteWatch]:
        return [watch for watch in self.list_watches() if _matches_any(watch.socket_hosts, endpoint)]

    def find_guards(self, endpoint: Endpoint) -> list[Guard]:
        guards = self.policy.guards
        return [guard for guard in guards if guard.port == endpoint.port and _matches_any(guard.hosts, endpoint)]

    @contextmanager
    def open_call(
        self,
        endpoint: Endpoint,
        disconnect: Callable[[], None],
        *,
        tls: bool = False,
        tunnelled: bool = False,
        grant: HostRule | None = None,
    ) -> Iterator[ProxiedCall]:
        """Admit a call, and register the current task so that a policy change can cancel it."""
        rules = self.admit(endpoint, grant)
        call = ProxiedCall(self, endpoint, rules, SecretInjector(self.policy, endpoint, tls=tls), tunnelled, disconnect)
        call.grant = grant
        task = asyncio.current_task()
        assert task is not None
        self._active[call] = task
        try:
            yield call
        except ProxyRefusal as refusal:
            if refusal.status in (502, 504):
                call.count(ALLOWED, "no answer")
            else:
                call.count(REFUSED, refusal.reason)
            raise
        finally:
            del self._active[call]
            call.count()
            call.count_new_secrets()

    def record_failure(self, call: ProxiedCall, error: BaseException) -> ProxyRefusal:
        """Record why the upstream was not reached. The error's text may quote a URL, so it is never used."""
        owner = next(iter(call.owners), call.rule.owner)
        if isinstance(error, ForbiddenAddressError):
            return self._refuse(call.endpoint, owner, _FORBIDDEN_REASON)
        if isinstance(error, PrivateAddressError):
            return self._refuse_private(call.endpoint, owner)
        failure = failures.explain(call.route, error).with_start_hint(self.policy.sandbox)
        kind: EventKind = "tls" if isinstance(failure, TlsFailure) else "unreachable"
        detail = failure.message if kind == "tls" else failure.summary
        self.events.record(kind, call.endpoint, owner, detail=detail, remedy=failure.remedy)
        self.events.log(failure.message)
        return ProxyRefusal(502, failure.text)

    def record_reply(self, call: ProxiedCall, status: int, error: str = "") -> None:
        # An OAuth exchange carries two keys, and the error says which one is at fault.
        if blamed := {each.owner for each in call.credentials if status in each.refusals or error in each.refusals}:
            status = 401
        # A token endpoint rejects a key with 400. The proxy wrote the rest of that request, so the key is at fault.
        if status == 400 and any(slot.kind == "assertion" for _, slot in call.injector.injected):
            status = 401
        call.count(ALLOWED, "credential rejected" if status == 401 and call.owners else "")
        for owner in blamed or call.owners:
            self.events.record("reply", call.endpoint, owner, status=status)

    def set_policy(self, policy: ProxyPolicy) -> None:
        kept = {(credential.owner, credential.secret) for credential in policy.credentials}
        changed = {old.owner for old in self.policy.credentials if (old.owner, old.secret) not in kept}
        self.events.forget(lambda event: event.kind == "reply" and event.owner in changed)
        self.confirmed.clear()
        self.activity.set_policy(policy)
        for event in policy.pinned_events:
            self.events.pin(event)
        self.policy = policy
        self.tally.set_policy(policy)

    async def apply_policy(self, policy: ProxyPolicy) -> None:
        """Adopt the policy, and return once the calls that it no longer covers have ended."""
        self.set_policy(policy)
        for call in self._active:
            call.injector.set_policy(policy)
        await self._cancel([call for call in self._active if not self._is_still_allowed(call)])

    def evict_idle(self, seconds: float, *, decrypted: bool = False) -> bool:
        """End the longest-idle call if it has been idle for `seconds`, so that leaks cannot lock the agent out."""
        calls = (call for call in self._active if not decrypted or self.should_decrypt(call.endpoint))
        call = min(calls, key=lambda call: call.last_active, default=None)
        if call is None or time.monotonic() - call.last_active < seconds:
            return False
        self.events.log(f"Closed a silent connection to {call.endpoint}, to make room for a new one.")
        # The call takes a moment to end, and must not be chosen twice.
        call.last_active = time.monotonic()
        call.disconnect()
        self._active[call].cancel()
        return True

    async def cancel_all(self) -> None:
        await self._cancel(list(self._active))

    async def _cancel(self, calls: list[ProxiedCall]) -> None:
        for call in calls:
            call.disconnect()
            self._active[call].cancel()
        if calls:
            await asyncio.wait([self._active[call] for call in calls], timeout=_CANCEL_TIMEOUT)

    def _is_still_allowed(self, call: ProxiedCall) -> bool:
        rules = self._find_rules(call.endpoint, call.grant)
        # A call that carries no secret may belong to any account of the channel, so it ends when one of them stops.
        siblings = [rule.owner for rule in call.rules if not call.owners and are_siblings(rule.owner, call.rule.owner)]
        return (
            # Another owner's wildcard must not keep a stopped channel connected.
            {call.rule.owner, *siblings} <= {rule.owner for rule in rules}
            and (not call.private or any(rule.private for rule in rules))
            and (not call.direct or any(rule.direct for rule in rules))
            and call.injector.is_still_valid()
            # A tunnel would bypass a new slot, guard or invite watch. The agent reconnects, and is then decrypted.
            and not (call.tunnelled and self.should_decrypt(call.endpoint))
        )

    def _find_deny_pattern(self, endpoint: Endpoint) -> str | None:
        host = unwrap_ipv4(endpoint.host)
        return next((pattern for pattern in self.policy.denied if matches_host(pattern, host)), None)

    def _is_login_host(self, endpoint: Endpoint) -> bool:
        return any(login.service.host == endpoint.host for login in self.policy.logins)

    def _find_rules(self, endpoint: Endpoint, grant: HostRule | None = None) -> list[HostRule]:
        if self._find_deny_pattern(endpoint) or self._is_login_host(endpoint):
            return []
        host, port = endpoint.host, endpoint.port
        known = (*self.policy.rules, grant) if grant else self.policy.rules
        rules = [rule for rule in known if port in rule.ports and matches_host(rule.host, host)]
        # The resolver checks a name's addresses, but is not asked about an address.
        if is_forbidden(host):
            rules = [rule for rule in rules if rule.private and not rule.direct]
        return sorted(rules, key=lambda rule: (rule.host.startswith("*"), -len(rule.host)))

    def _refuse_private(self, endpoint: Endpoint, owner: str) -> ProxyRefusal:
        # A shell would read the brackets of an IPv6 address as a pattern.
        return self._refuse(endpoint, owner, PRIVATE_REASON, f"{shlex.quote(str(endpoint))} --private")

    def _refuse(self, endpoint: Endpoint, owner: str, reason: str, to_allow: str = "") -> ProxyRefusal:
        command = f"portside network allow {self.policy.sandbox} {to_allow}"
        remedy = f"The sandbox's owner can run: {command}" if to_allow else _NO_REMEDY
        self.events.record("refused", endpoint, owner, detail=reason)
        self.events.log(f"Refused {endpoint}: {reason}. {remedy}")
        refusal = ProxyRefusal(403, f"refused {endpoint}: {reason}. {remedy}")
        refusal.reason = reason
        return refusal


def _matches_any(patterns: tuple[str, ...], endpoint: Endpoint) -> bool:
    return any(matches_host(pattern, endpoint.host) for pattern in patterns)
