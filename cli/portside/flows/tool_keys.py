"""The values of tool keys: taking one, and asking again for those that a restore came without."""

import re
from dataclasses import replace

from portside.errors import BadInput, MissingInput
from portside.flows.change import Change
from portside.flows.context import Context
from portside.plan.sandbox import Sandbox
from portside.plan.tokens import Kind, clean_token, visible
from portside.plan.tool_keys import by_variable
from portside.plan.types import hash_of
from portside.redact import remember
from portside.supervisor.site import Site


def missing(site: Site, sandbox: Sandbox) -> list[str]:
    """The variables of the keys whose values are not in the store."""
    held = by_variable(sandbox.record.tool_keys)
    return [variable for variable, keys in held.items() if site.secret(sandbox, keys[0].hash) is None]


def supply_missing(change: Change, sandbox: Sandbox) -> Sandbox:
    """Take each missing value from its variable or a prompt, and commit it. One that is not given only warns."""
    context = change.context
    for variable in missing(context.site, sandbox):
        known = by_variable(sandbox.record.tool_keys)[variable][0].hash
        try:
            secret = exported_value(context, variable, known)
        except BadInput as refusal:
            context.prompter.warn(refusal.message, refusal.remedy)
            secret = ""
        if not secret and context.prompter.interactive:
            secret = ask_value(context, variable, known, optional=True)
        if not secret:
            context.prompter.warn(
                f"{variable} has no value, so the tools that need it will fail.",
                f"Give it with `portside secrets add {sandbox.name} {variable}`.",
            )
            continue
        digest = change.keep(secret)
        context.prompter.say(
            f"{variable} is {'the same key as' if digest == known else 'a different key from'} before."
        )
        change.commit(_with_value(change.sandbox, variable, digest))
        sandbox = _with_value(sandbox, variable, digest)
    return replace(sandbox, revision=change.sandbox.revision)


def _with_value(sandbox: Sandbox, variable: str, digest: str) -> Sandbox:
    keys = (replace(key, hash=digest) if key.variable == variable else key for key in sandbox.record.tool_keys)
    return sandbox.with_record(tool_keys=tuple(keys))


def _cleaned(variable: str, raw: str, known: str) -> str:
    """A key with the known hash is right, whatever it looks like."""
    if hash_of(visible(raw)) == known:
        return remember(visible(raw))
    # Docs show a key after its scheme, which the tool adds itself.
    secret = clean_token(re.sub(r"(?i)^(bearer|token) +", "", visible(raw)), Kind(f"value of {variable}"))
    if re.fullmatch(r"portside-[0-9a-f]{32}", secret):
        raise BadInput(f"The value of {variable} is a placeholder.", "Give the real key, from where it was issued.")
    return remember(secret)


def exported_value(context: Context, variable: str, known: str = "") -> str:
    raw = context.value(variable)
    if raw and not known:
        context.prompter.say(f"Taking the value from {variable}.")
    return _cleaned(variable, raw, known) if raw else ""


def ask_value(context: Context, variable: str, known: str = "", *, optional: bool = False) -> str:
    if not context.prompter.interactive:
        raise MissingInput([f"{variable} (the key's value)"])
    while True:
        raw = context.prompter.secret(f"{variable} (Enter to go on without it)" if optional else variable)
        if optional and not visible(raw):
            return ""
        try:
            return _cleaned(variable, raw, known)
        except BadInput as refusal:
            context.prompter.warn(refusal.message, refusal.remedy)
