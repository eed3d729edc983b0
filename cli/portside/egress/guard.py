"""Holds one call to the guards of its host: whose credential it carries, what it calls, and what its fields say."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from urllib.parse import unquote

from multidict import CIMultiDict

from portside.egress import audience, fields, issued
from portside.egress.fields import Fields
from portside.egress.gate import Call, Denial, Gate
from portside.egress.questions import Asker
from portside.egress.rules import FOREIGN_KEY, CallRule, FieldRule, Guard
from portside.egress.scan import Scanner
from portside.egress.swap import carries

_UNREADABLE = "the proxy cannot read it in only one way"
# A cookie is a credential too, and the others make a server act on another method or path than the one checked.
_DROPPED = ("Cookie", "X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override", "X-Original-URL", "X-Rewrite-URL")
_ODD_PATH = re.compile(r"/\.\.?(?:[/;]|\Z)|[\\\x00-\x1f]")
_SHOWN_CHAT = re.compile(r"-?[0-9]{1,20}")


class Refusal(Denial):
    """A guard's answer. It has the form of the provider's own errors, which the agent's library does not retry."""

    def __init__(self, guard: Guard, line: str, pretend: str = "") -> None:
        super().__init__(200 if pretend else guard.status, line)
        self.body = (pretend or guard.error.replace("MESSAGE", json.dumps(f"Portside {line}")[1:-1])).encode()
        self.content_type = "application/json"


def plain_path(target: str) -> str:
    """Return a target's path as a provider may come to read it, after its front end has decoded it too."""
    return re.sub("/+", "/", unquote(unquote(target.partition("?")[0]))).rstrip("/") or "/"


class Inspection:
    """Each of its checks raises Refusal, and logs why. With no guard at the host, they do nothing."""

    def __init__(self, gate: Gate, call: Call, asker: Asker, method: str, target: str) -> None:
        self._gate, self._call, self._asker = gate, call, asker
        self._method, self._target, self._path = method, target, plain_path(target)
        self._query: Fields = {}
        # The rule that has the body checked, if one does, and its guard.
        self.guard: Guard | None = None
        self.rule: CallRule | None = None
        self._follow_policy()

    def _follow_policy(self) -> None:
        self._policy = self._gate.policy
        self._guards = self._gate.guards_at(self._call.endpoint)
        # Where owners share a host, a call is held to the rules of those whose secrets it carries.
        own = [guard for guard in self._guards if guard.owner in self._call.owners] or self._guards
        self._matches = [match for guard in own if (match := self._first_rule(guard))]
        self.guard, self.rule = next(((guard, rule) for guard, rule, _ in self._matches if rule.body), (None, None))

    def _first_rule(self, guard: Guard) -> tuple[Guard, CallRule, tuple[str, ...]] | None:
        for rule in guard.calls:
            if (not rule.methods or self._method in rule.methods) and (found := _match(rule.path, self._path)):
                return guard, rule, found.groups("")
        return None

    def check_credentials(self, given: Mapping[str, str], sent: CIMultiDict[str]) -> None:
        """Check the headers as the agent gave them, and the query. Take the seals off the headers that are sent."""
        for guard in self._guards:
            for name, value in given.items():
                if name.lower() in guard.headers:
                    self._check_header(guard, name, value, sent)
            if not guard.strict:
                continue
            for name in _DROPPED if guard.calls else ():
                sent.popall(name, None)
            if guard.parameters:
                for pair in re.split("[&;]", self._target.partition("?")[2]):
                    name, _, value = pair.partition("=")
                    self._check_parameter(guard, unquote(name), unquote(value))

    def _check_header(self, guard: Guard, name: str, value: str, sent: CIMultiDict[str]) -> None:
        if not value.strip() or any(carries(value, held) for each in self._guards for held in each.placeholders):
            return
        scheme, space, sealed = value.rpartition(" ")
        for each in self._guards if scheme.lower() == "bearer" else ():
            if token := issued.find_issued(self._gate, each.owner, sealed):
                sent[name] = scheme + space + token
                return
        if guard.strict and guard.keyless:
            sent.popall(name, None)
        elif guard.strict:
            raise self._refuse(guard, FOREIGN_KEY)

    def _check_parameter(self, guard: Guard, name: str, value: str) -> None:
        is_slot = re.sub(r"\[.*|^[\s+$]+", "", name.lower()) in guard.parameters
        if is_slot and value and not any(value in each.placeholders for each in self._guards):
            raise self._refuse(guard, FOREIGN_KEY)

    async def check_call(self) -> None:
        """Check the method and the path. It comes after a form's swap, which tells whose call this is."""
        for guard in self._guards:
            if guard.calls and self._binds(guard) and _ODD_PATH.search(self._path):
                raise self._refuse(guard, _UNREADABLE, always=not guard.strict)
        for guard, rule, subjects in self._matches:
            if rule.own and guard.owner not in self._call.owners:
                raise self._refuse(guard, FOREIGN_KEY)
            if rule.refuse and self._binds(guard) and not await self._is_excused(rule, subjects):
                reason = rule.refuse.format(*subjects)
                raise self._refuse(guard, reason, rule.remedy, always=rule.always, pretend=rule.pretend)

    def _binds(self, guard: Guard) -> bool:
        """An open agent may do as it likes with somebody else's bot."""
        return guard.strict or guard.owner in self._call.owners

    async def _is_excused(self, rule: CallRule, subjects: tuple[str, ...]) -> bool:
        for question in rule.unless:
            if await self._asker.confirms(question, *subjects):
                return True
        return False

    def read_query(self) -> Fields:
        """Return the query's fields, without those that the rule overwrites."""
        assert self.guard and self.rule
        given = fields.unpack(fields.read_form(self._target.partition("?")[2]), self.guard.nested)
        self._query = {name: value for name, value in given.items() if name not in self.rule.force}
        return self._query

    async def check_fields(self, given: Fields) -> Fields:
        """Check the body's fields together with the query's, and return the body's as they are to be sent."""
        guard, rule = self.guard, self.rule
        assert guard and rule
        given = fields.unpack(given, guard.nested)
        found = [*fields.flatten(self._query), *fields.flatten(given)]
        for name, value in found:
            self._check_parameter(guard, name, value)
        self._check_values(guard, found)
        if rule.chat:
            await self._check_chats(guard, {value for name, value in found if name == rule.chat})
        for flag in rule.flags:
            fields.set_flag(given, flag)
        return given | {name: json.loads(value) for name, value in rule.force.items()}

    async def _check_chats(self, guard: Guard, chats: set[str]) -> None:
        if len(chats) != 1:
            raise self._refuse(guard, "it does not name exactly one chat")
        chat, journal = chats.pop(), self._gate.journal
        admitted = next(each for each in self._policy.audiences if each.owner == guard.owner)
        if not await audience.admits(admitted, chat, journal, self._asker, self._call.endpoint):
            which = f"the chat {chat}" if _SHOWN_CHAT.fullmatch(chat) else "that chat"
            remedy = (
                "The bot writes only to admitted people, and in groups where one of them has written. "
                f"`portside channels invite {{sandbox}} {guard.owner}` admits a person."
            )
            raise self._refuse(guard, f"{which} is not admitted", remedy)

    def new_scan(self) -> Callable[[bytes | None], None]:
        """Return a function that checks each next piece of a JSON text. None is its end."""
        guard = self.guard
        assert guard
        rules_for = _rule_finder(guard.fields, guard.opaque)
        scanner = Scanner(rules_for)
        return lambda chunk: scanner.finish() if chunk is None else self._check_values(guard, scanner.feed(chunk))

    def passes_frame(self, frame: str | bytes) -> bool:
        """Check a WebSocket message by the policy of this moment, since a socket outlasts a change of mode."""
        if self._policy is not self._gate.policy:
            self._follow_policy()
        if self.rule is None or self.rule.body != "scan":
            return True
        try:
            with self.reading():
                scan = self.new_scan()
                scan(frame.encode() if isinstance(frame, str) else frame)
                scan(None)
        except Refusal:
            return False
        return True

    def _check_values(self, guard: Guard, found: Iterable[tuple[str, str]]) -> None:
        rules_for = _rule_finder(guard.fields, guard.opaque)
        for name, value in found:
            for rule in rules_for(name):
                if not _match(rule.allowed, value):
                    raise self._refuse(guard, rule.reason)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Refuse the call if what is read inside turns out to be malformed."""
        assert self.guard
        try:
            yield
        except (ValueError, RecursionError):
            raise self._refuse(self.guard, _UNREADABLE) from None

    def _refuse(
        self, guard: Guard, reason: str, remedy: str = "", *, always: bool = False, pretend: str = ""
    ) -> Refusal:
        name = self._policy.sandbox
        usual = "That is refused in every mode." if always else f"`portside network mode {name} open` allows that."
        line = f"a call to {self._call.endpoint.host}: {reason}. {remedy.format(sandbox=name) or usual}"
        self._gate.journal.say(f"Refused {line}")
        return Refusal(guard, f"refused {line}", pretend)


def _match(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, text, re.IGNORECASE | re.DOTALL)


@lru_cache(maxsize=16)
def _rule_finder(rules: tuple[FieldRule, ...], opaque: str) -> Callable[[str], tuple[FieldRule, ...]]:
    """Return a function from a field's name to its rules. It has a cache, since each prompt repeats the same names."""

    def find(name: str) -> tuple[FieldRule, ...]:
        return () if opaque and _match(opaque, name) else tuple(rule for rule in rules if _match(rule.name, name))

    cached = lru_cache(maxsize=2048)(find)
    return lambda name: cached(name) if len(name) <= 300 else find(name)
