"""The values of tool keys: taking one, and asking again for those that a restore came without."""

import re
from dataclasses import replace

from portside.domain.sandbox import Sandbox
from portside.domain.tool_keys import group_by_variable
from portside.errors import MissingInput, UsageError
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.parsing.tokens import TokenFormat, clean_token, strip_invisible
from portside.plan.types import hash_text
from portside.redact import register_secret
from portside.services import Services


def list_missing(services: Services, sandbox: Sandbox) -> list[str]:
    """The variables of the keys whose values are not in the store."""
    held = group_by_variable(sandbox.record.tool_keys)
    return [variable for variable, keys in held.items() if services.get_secret(sandbox, keys[0].hash) is None]


def supply_missing(change: SandboxTransaction, sandbox: Sandbox) -> Sandbox:
    """Take each missing value from its variable or a prompt, and commit it. One that is not given only warns."""
    context = change.context
    for variable in list_missing(context.services, sandbox):
        known = group_by_variable(sandbox.record.tool_keys)[variable][0].hash
        try:
            secret = read_env_value(context, variable, known)
        except UsageError as refusal:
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
        digest = change.put_secret(secret)
        context.prompter.say(
            f"{variable} is {'the same key as' if digest == known else 'a different key from'} before."
        )
        change.commit(_with_value(change.sandbox, variable, digest))
        sandbox = _with_value(sandbox, variable, digest)
    return sandbox


def _with_value(sandbox: Sandbox, variable: str, digest: str) -> Sandbox:
    keys = (replace(key, hash=digest) if key.variable == variable else key for key in sandbox.record.tool_keys)
    return sandbox.with_record(tool_keys=tuple(keys))


def _clean_value(variable: str, raw: str, known_hash: str) -> str:
    """A key with the known hash is right, whatever it looks like."""
    if hash_text(strip_invisible(raw)) == known_hash:
        return register_secret(strip_invisible(raw))
    # Docs show a key after its scheme, which the tool adds itself.
    secret = clean_token(
        re.sub(r"(?i)^(bearer|token) +", "", strip_invisible(raw)), TokenFormat(f"value of {variable}")
    )
    if re.fullmatch(r"portside-[0-9a-f]{32}", secret):
        raise UsageError(f"The value of {variable} is a placeholder.", "Give the real key, from where it was issued.")
    return register_secret(secret)


def read_env_value(context: Context, variable: str, known_hash: str = "") -> str:
    raw = context.get_env(variable)
    if raw and not known_hash:
        context.prompter.say(f"Taking the value from {variable}.")
    return _clean_value(variable, raw, known_hash) if raw else ""


def ask_value(context: Context, variable: str, known_hash: str = "", *, optional: bool = False) -> str:
    if not context.prompter.interactive:
        raise MissingInput([f"{variable} (the key's value)"])
    while True:
        raw = context.prompter.secret(f"{variable} (Enter to go on without it)" if optional else variable)
        if optional and not strip_invisible(raw):
            return ""
        try:
            return _clean_value(variable, raw, known_hash)
        except UsageError as refusal:
            context.prompter.warn(refusal.message, refusal.remedy)
