"""Gets credentials from variables and prompts, in the same way for a channel, a model and a tool."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from portside.domain.credentials import (
    CredentialRef,
    Owner,
    OwnerKind,
    find_model,
    get_endpoint_variable,
    list_credentials,
    with_credential,
)
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret, get_secrets
from portside.errors import Conflict, CredentialRejected, MissingInput, UsageError
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import bots, kinds
from portside.flows.credentials.kinds import InputSpec, Value
from portside.parsing.tokens import is_reference, strip_invisible
from portside.plan.types import hash_text

_Result = TypeVar("_Result")
_Filter = Owner | OwnerKind | None
_PLACEHOLDER = re.compile(r"\bportside(-|\.held\.)[0-9a-f]{32}\b")


def normalise(spec: InputSpec[Value], raw: str) -> Value:
    """Return the stored form, or raise UsageError. A secret whose hash is on record skips the format check."""
    if hash_text(text := strip_invisible(raw)) == spec.known_hash and not is_reference(text):
        return spec.type(text)
    if spec.secret and _PLACEHOLDER.search(text):
        raise UsageError("That is a placeholder.", f"Give the real {spec.noun}, from where it was issued.")
    return spec.type(spec.clean(raw))


def read_exported(context: Context, spec: InputSpec[Value]) -> Value:
    """Return the value of the first of its variables that is set, or an empty one."""
    variable = next(filter(context.get_env, spec.variables), "")
    try:
        return normalise(spec, context.get_env(variable)) if variable else spec.type("")
    except UsageError as error:
        raise error.reword(prefix=f"{variable}: " if spec.secret else "") from None


def match_exported(context: Context, sandbox: Sandbox, ref: CredentialRef) -> Secret:
    """Return the exported secret that has the reference's hash, whichever variable holds it, or an empty one."""
    spec = _describe(context, sandbox, ref)
    for raw in filter(None, map(context.get_env, spec.variables)):
        with suppress(UsageError):
            if isinstance(secret := normalise(spec, raw), Secret) and secret.hash == ref.hash:
                return secret
    return Secret()


def _describe(context: Context, sandbox: Sandbox, ref: CredentialRef) -> InputSpec[str | Secret]:
    """Describe the credential, and add any other variable that holds its secret."""
    spec = kinds.describe(sandbox, ref)
    others = (name for name, raw in context.env.items() if hash_text(strip_invisible(raw)) == ref.hash)
    usual = list(spec.variables)
    if ref.owner.kind == "model" and (choice := find_model(sandbox, ref.owner.id)):
        # PORTSIDE_MODEL_KEY may hold the key of an earlier primary, which must not go to this provider.
        foreign = {each.key_hash for each in sandbox.record.models} - {ref.hash}
        usual = [name for name in usual if hash_text(strip_invisible(context.get_env(name))) not in foreign]
        usual = usual or [get_endpoint_variable(choice)]
    return replace(spec, variables=tuple(dict.fromkeys((*usual, *others))))


def warn_unused_exports(context: Context, sandbox: Sandbox, only: _Filter = None) -> None:
    """Warn of each exported secret that differs from the stored one, since a variable never replaces that."""
    for ref in list_credentials(sandbox):
        spec = kinds.describe(sandbox, ref)
        variable = next(filter(context.get_env, spec.variables), "")
        if not (variable and ref.owner.matches(only) and context.services.get_credential(sandbox, ref.hash)):
            continue
        if not match_exported(replace(context, env={variable: context.env[variable]}), sandbox, ref):
            remedy = f"To switch to it: {kinds.format_replace_command(sandbox, ref.owner)}"
            summary = f"{variable} is not the {spec.noun} that {sandbox.name} has, so it is not used."
            context.prompter.warn(summary, remedy)


def ask(context: Context, spec: InputSpec[Value]) -> Value:
    """Prompt until the answer is well formed. The answer is empty only if the spec has a `skip_hint`."""
    prompter, typed = context.prompter, replace(spec, clean=spec.clean_typed or spec.clean)
    if not prompter.interactive:
        if spec.skip_hint:
            return spec.type("")
        raise MissingInput([spec.format_missing()])
    if spec.help:
        prompter.say(spec.help)
    question = f"{spec.label} ({spec.skip_hint})" if spec.skip_hint else spec.label

    def ask_once() -> Value:
        raw = prompter.secret(question) if spec.secret else prompter.text(question, spec.default)
        return spec.type("") if spec.skip_hint and not strip_invisible(raw) else normalise(typed, raw)

    return context.ask_until_valid(ask_once)


def ask_until_verified(
    context: Context,
    specs: Sequence[InputSpec[Value]],
    answers: dict[str, Value],
    verify: Callable[[], _Result],
    *,
    save: Callable[[], object] = lambda: None,
    prepare: Callable[[bool], None] = lambda asking_again: None,
    ignore: Iterable[Value] = (),
) -> _Result:
    """Complete `answers` from variables and prompts until `verify` accepts them, and return its result.

    A rejected answer is removed and asked for again, and the others are kept. `save` is called after each new or
    rejected answer, and `prepare` before each round of questions. An exported value that is in `ignore` is not used.
    """
    tried, rejected = set(ignore), list[InputSpec[Value]]()
    while True:
        prepare(bool(rejected))
        for spec in specs:
            if spec.id not in answers and (spec.required or spec in rejected):
                exported = None if spec in rejected else _try_exported(context, spec)
                answers[spec.id] = exported if exported and exported not in tried else ask(context, spec)
                if isinstance(secret := answers[spec.id], Secret) and secret and spec.known_hash:
                    same = secret.hash == spec.known_hash
                    verdict = f"the same {spec.noun} as" if same else f"a different {spec.noun} from"
                    subject = next(filter(context.get_env, spec.variables)) if secret == exported else "That"
                    context.prompter.say(f"{subject} is {verdict} before.")
                save()
        try:
            return verify()
        except (CredentialRejected, Conflict) as failure:
            blamed = [spec for spec in specs if spec.id == getattr(failure, "input_id", "")]
            if not (rejected := blamed or [spec for spec in specs if spec.secret]):
                raise
            tried.update(answers.pop(spec.id) for spec in rejected if spec.id in answers)
            if isinstance(failure, CredentialRejected):
                save()
            # A saved answer that has gone bad must not hide a good one in the environment.
            fresh = {spec.id: _try_exported(context, spec) for spec in rejected}
            if all(fresh.values()) and not tried.issuperset(fresh.values()):
                answers |= fresh
                rejected, failure = [], failure.reword(remedy="Trying the one in the environment.")
            elif not context.prompter.interactive:
                if isinstance(failure, CredentialRejected):
                    variables = " and ".join(spec.variables[0] for spec in rejected)
                    raise failure.reword(remedy=f"{failure.remedy} It goes in {variables}.") from None
                raise
            context.warn(failure)


def _try_exported(context: Context, spec: InputSpec[Value]) -> Value:
    """Read the exported value. A malformed one only warns if the user can be asked, or the value is optional."""
    try:
        return read_exported(context, spec)
    except UsageError as failure:
        if not (context.prompter.interactive or spec.skip_hint):
            raise
        context.warn(failure)
        return spec.type("")


def list_missing(context: Context, sandbox: Sandbox, only: _Filter = None) -> list[CredentialRef]:
    """Return the needed credentials that are not in the store. An import or a backup may bring only a hash."""
    needed = (ref for ref in kinds.list_needed(sandbox) if ref.owner.matches(only))
    return [ref for ref in needed if not context.services.get_credential(sandbox, ref.hash)]


def list_missing_inputs(context: Context, sandbox: Sandbox, only: _Filter = None) -> list[str]:
    """Return what `supply_missing` would need a terminal for."""
    specs = (_describe(context, sandbox, ref) for ref in list_missing(context, sandbox, only))
    required = (spec for spec in specs if not spec.skip_hint)
    return [spec.format_missing() for spec in required if not any(map(context.get_env, spec.variables))]


def supply_missing(change: SandboxTransaction, sandbox: Sandbox, only: _Filter = None) -> Sandbox:
    """Get, verify and commit each missing secret, and return the sandbox with them. Nothing else is committed."""
    context = change.context
    if not context.prompter.interactive and (needed := list_missing_inputs(context, sandbox, only)):
        raise MissingInput(needed)
    missing = list_missing(context, sandbox, only)
    for owner in dict.fromkeys(ref.owner for ref in missing):
        sandbox = _supply(change, sandbox, owner, [ref for ref in missing if ref.owner == owner])
    return sandbox


def _supply(change: SandboxTransaction, sandbox: Sandbox, owner: Owner, missing: list[CredentialRef]) -> Sandbox:
    context, answers = change.context, dict[str, str | Secret]()
    specs = [_describe(context, sandbox, ref) for ref in missing]

    def verify() -> None:
        try:
            kinds.verify(context, sandbox, owner, answers)
        except CredentialRejected as failure:
            # If a stored value is at fault, the check before the start reports it.
            if failure.input_id in ("", *answers):
                raise

    def bind(target: Sandbox) -> Sandbox:
        before, secrets = target, get_secrets(answers)
        for ref, spec in zip(missing, specs, strict=True):
            if secret := secrets.get(spec.id):
                target = with_credential(target, replace(ref, hash=change.put_secret(secret)))
        return bots.record_resupplied(before, target, owner, secrets) if owner.kind == "channel" else target

    try:
        ask_until_verified(context, specs, answers, verify)
    finally:
        # Whatever stops the command, the user should not have to paste these again.
        if any(answers.values()) and (owner.kind != "channel" or change.sandbox.plan.channel(owner.id)):
            saved = bind(change.sandbox)
            # A new token is not saved if another sandbox uses its bot. The token on record always is.
            is_new = owner.kind == "channel" and saved.secret_hashes() - change.sandbox.secret_hashes()
            with suppress(Conflict):
                change.commit(saved, exclusive=[owner.id] if is_new else [])
    if not any(answers.values()):
        remedy = f"Give it with `{kinds.format_replace_command(sandbox, owner)}`."
        context.prompter.warn(f"{owner.id} has no value, so the tools that need it will fail.", remedy)
    return bind(sandbox)
