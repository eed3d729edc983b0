"""Holds one call to the guards of its host: whose credential it carries, what it calls, and what its fields say."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from urllib.parse import unquote

from multidict import CIMultiDict

from portside.egress import chat_access, fields, issued_tokens
from portside.egress.enforcer import PolicyEnforcer, ProxiedCall, ProxyRefusal
from portside.egress.fields import Fields
from portside.egress.inject import has_placeholder
from portside.egress.json_scan import JsonScanner
from portside.egress.provider_queries import ProviderQuerier
from portside.egress.rules import FOREIGN_CREDENTIAL, CallRule, FieldRule, Guard

_UNREADABLE = "the proxy cannot read it in only one way"
# A cookie is a credential too, and the others make a server act on another method or path than the one checked.
_DROPPED_HEADERS = (
    "Cookie",
    "X-HTTP-Method-Override",
    "X-HTTP-Method",
    "X-Method-Override",
    "X-Original-URL",
    "X-Rewrite-URL",
)
_AMBIGUOUS_PATH = re.compile(r"/\.\.?(?:[/;]|\Z)|[\\\x00-\x1f]")
_LOGGABLE_CHAT = re.compile(r"-?[0-9]{1,20}")


class GuardRefusal(ProxyRefusal):
    """A guard's answer. It has the form of the provider's own errors, which the agent's library does not retry."""

    def __init__(self, guard: Guard, message: str, fake_reply: str = "") -> None:
        super().__init__(200 if fake_reply else guard.status, message)
        self.body = (
            fake_reply or guard.error_template.replace("MESSAGE", json.dumps(f"Portside {message}")[1:-1])
        ).encode()
        self.content_type = "application/json"


def normalize_path(target: str) -> str:
    """Return a target's path as a provider may come to read it, after its front end has decoded it too."""
    return re.sub("/+", "/", unquote(unquote(target.partition("?")[0]))).rstrip("/") or "/"


class CallInspector:
    """Each of its checks raises Refusal, and logs why. With no guard at the host, they do nothing."""

    def __init__(
        self, enforcer: PolicyEnforcer, call: ProxiedCall, querier: ProviderQuerier, method: str, target: str
    ) -> None:
        self._enforcer, self._call, self._querier = enforcer, call, querier
        self._method, self._target, self._path = method, target, normalize_path(target)
        self._query: Fields = {}
        # The rule that has the body checked, if one does, and its guard.
        self.guard: Guard | None = None
        self.rule: CallRule | None = None
        self._reload_policy()

    def _reload_policy(self) -> None:
        self._policy = self._enforcer.policy
        self._guards = self._enforcer.find_guards(self._call.endpoint)
        # Where owners share a host, a call is held to the rules of those whose secrets it carries.
        own = [guard for guard in self._guards if guard.owner in self._call.owners] or self._guards
        self._matches = [match for guard in own if (match := self._match_rule(guard))]
        self.guard, self.rule = next(((guard, rule) for guard, rule, _ in self._matches if rule.body), (None, None))

    def _match_rule(self, guard: Guard) -> tuple[Guard, CallRule, tuple[str, ...]] | None:
        for rule in guard.calls:
            if (not rule.methods or self._method in rule.methods) and (found := _match(rule.path, self._path)):
                return guard, rule, found.groups("")
        return None

    def check_credentials(self, received: Mapping[str, str], sent: CIMultiDict[str]) -> None:
        """Check the headers as the agent gave them, and the query. Take the seals off the headers that are sent."""
        for guard in self._guards:
            for name, value in received.items():
                if name.lower() in guard.headers:
                    self._check_header(guard, name, value, sent)
            if not guard.strict:
                continue
            for name in _DROPPED_HEADERS if guard.calls else ():
                sent.popall(name, None)
            if guard.parameters:
                for pair in re.split("[&;]", self._target.partition("?")[2]):
                    name, _, value = pair.partition("=")
                    self._check_parameter(guard, unquote(name), unquote(value))

    def _check_header(self, guard: Guard, name: str, value: str, sent: CIMultiDict[str]) -> None:
        if not value.strip() or any(
            has_placeholder(value, held) for each in self._guards for held in each.placeholders
        ):
            return
        scheme, space, sealed = value.rpartition(" ")
        for each in self._guards if scheme.lower() == "bearer" else ():
            if token := issued_tokens.unseal_token(self._enforcer, each.owner, sealed):
                sent[name] = scheme + space + token
                return
        if guard.strict and guard.keyless:
            sent.popall(name, None)
        elif guard.strict:
            raise self._refuse(guard, FOREIGN_CREDENTIAL)

    def _check_parameter(self, guard: Guard, name: str, value: str) -> None:
        is_slot = re.sub(r"\[.*|^[\s+$]+", "", name.lower()) in guard.parameters
        if is_slot and value and not any(value in each.placeholders for each in self._guards):
            raise self._refuse(guard, FOREIGN_CREDENTIAL)

    async def check_call(self) -> None:
        """Check the method and the path. It comes after a form's swap, which tells whose call this is."""
        for guard in self._guards:
            if guard.calls and self._is_enforced(guard) and _AMBIGUOUS_PATH.search(self._path):
                raise self._refuse(guard, _UNREADABLE, always=not guard.strict)
        for guard, rule, subjects in self._matches:
            if rule.requires_secret and guard.owner not in self._call.owners:
                raise self._refuse(guard, FOREIGN_CREDENTIAL)
            if rule.refusal_reason and self._is_enforced(guard) and not await self._is_exempt(rule, subjects):
                reason = rule.refusal_reason.format(*subjects)
                raise self._refuse(guard, reason, rule.remedy, always=rule.always, fake_reply=rule.fake_reply)

    def _is_enforced(self, guard: Guard) -> bool:
        """An open agent may do as it likes with somebody else's bot."""
        return guard.strict or guard.owner in self._call.owners

    async def _is_exempt(self, rule: CallRule, subjects: tuple[str, ...]) -> bool:
        for question in rule.unless:
            if await self._querier.confirm(question, *subjects):
                return True
        return False

    def read_query(self) -> Fields:
        """Return the query's fields, without those that the rule overwrites."""
        assert self.guard and self.rule
        given = fields.parse_nested(fields.parse_form(self._target.partition("?")[2]), self.guard.json_fields)
        self._query = {name: value for name, value in given.items() if name not in self.rule.forced_fields}
        return self._query

    async def check_fields(self, given: Fields) -> Fields:
        """Check the body's fields together with the query's, and return the body's as they are to be sent."""
        guard, rule = self.guard, self.rule
        assert guard and rule
        given = fields.parse_nested(given, guard.json_fields)
        found = [*fields.flatten(self._query), *fields.flatten(given)]
        for name, value in found:
            self._check_parameter(guard, name, value)
        self._check_values(guard, found)
        if rule.chat_field:
            await self._check_chats(guard, {value for name, value in found if name == rule.chat_field})
        for flag in rule.flags:
            fields.set_flag(given, flag)
        return given | {name: json.loads(value) for name, value in rule.forced_fields.items()}

    async def _check_chats(self, guard: Guard, chats: set[str]) -> None:
        if len(chats) != 1:
            raise self._refuse(guard, "it does not name exactly one chat")
        chat, journal = chats.pop(), self._enforcer.events
        admitted = next(each for each in self._policy.chat_access if each.owner == guard.owner)
        if not await chat_access.is_chat_allowed(admitted, chat, journal, self._querier, self._call.endpoint):
            which = f"the chat {chat}" if _LOGGABLE_CHAT.fullmatch(chat) else "that chat"
            remedy = (
                "The bot writes only to admitted people, and in groups where one of them has written. "
                f"`portside channels invite {{sandbox}} {guard.owner}` admits a person."
            )
            raise self._refuse(guard, f"{which} is not admitted", remedy)

    def start_scan(self) -> Callable[[bytes | None], None]:
        """Return a function that checks each next piece of a JSON text. None is its end."""
        guard = self.guard
        assert guard
        rules_for = _build_rule_finder(guard.fields, guard.opaque)
        scanner = JsonScanner(rules_for)
        return lambda chunk: scanner.finish() if chunk is None else self._check_values(guard, scanner.feed(chunk))

    def allows_frame(self, frame: str | bytes) -> bool:
        """Check a WebSocket message by the policy of this moment, since a socket outlasts a change of mode."""
        if self._policy is not self._enforcer.policy:
            self._reload_policy()
        if self.rule is None or self.rule.body != "scan":
            return True
        try:
            with self.refuse_malformed():
                scan = self.start_scan()
                scan(frame.encode() if isinstance(frame, str) else frame)
                scan(None)
        except GuardRefusal:
            return False
        return True

    def _check_values(self, guard: Guard, found: Iterable[tuple[str, str]]) -> None:
        rules_for = _build_rule_finder(guard.fields, guard.opaque)
        for name, value in found:
            for rule in rules_for(name):
                if not _match(rule.allowed, value):
                    raise self._refuse(guard, rule.reason)

    @contextmanager
    def refuse_malformed(self) -> Iterator[None]:
        """Refuse the call if what is read inside turns out to be malformed."""
        assert self.guard
        try:
            yield
        except (ValueError, RecursionError):
            raise self._refuse(self.guard, _UNREADABLE) from None

    def _refuse(
        self, guard: Guard, reason: str, remedy: str = "", *, always: bool = False, fake_reply: str = ""
    ) -> GuardRefusal:
        name = self._policy.sandbox
        usual = "That is refused in every mode." if always else f"`portside network mode {name} open` allows that."
        line = f"a call to {self._call.endpoint.host}: {reason}. {remedy.format(sandbox=name) or usual}"
        self._enforcer.events.log(f"Refused {line}")
        return GuardRefusal(guard, f"refused {line}", fake_reply)


def _match(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, text, re.IGNORECASE | re.DOTALL)


@lru_cache(maxsize=16)
def _build_rule_finder(rules: tuple[FieldRule, ...], opaque: str) -> Callable[[str], tuple[FieldRule, ...]]:
    """Return a function from a field's name to its rules. It has a cache, since each prompt repeats the same names."""

    def find(name: str) -> tuple[FieldRule, ...]:
        return () if opaque and _match(opaque, name) else tuple(rule for rule in rules if _match(rule.name, name))

    cached = lru_cache(maxsize=2048)(find)
    return lambda name: cached(name) if len(name) <= 300 else find(name)
