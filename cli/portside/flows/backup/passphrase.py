"""The passphrase of an archive that holds secrets."""

import unicodedata
from typing import Any

from portside.errors import BadInput, MissingInput
from portside.flows.backup.envelope import Envelope
from portside.flows.context import Context

VARIABLE = "PORTSIDE_BACKUP_PASSPHRASE"
_SHORTEST = 8
_TRIES = 3


def _cleaned(raw: str) -> str:
    """Another machine's keyboard may compose the same letters another way."""
    return unicodedata.normalize("NFC", raw.strip()).encode(errors="backslashreplace").decode()


def _exported(context: Context) -> str:
    if not (context.value(VARIABLE) or context.prompter.interactive):
        raise MissingInput([f"{VARIABLE} (the backup's passphrase)"])
    return _cleaned(context.value(VARIABLE))


def choose(context: Context) -> str:
    prompter, short = context.prompter, f"A passphrase takes at least {_SHORTEST} characters."
    if passphrase := _exported(context):
        if len(passphrase) < _SHORTEST:
            raise BadInput(short, f"Put a longer one in {VARIABLE}.")
        return passphrase
    prompter.say("Keep the passphrase safe. Nothing opens the backup without it.")
    while True:
        passphrase = _cleaned(prompter.secret("Passphrase"))
        if len(passphrase) < _SHORTEST:
            prompter.warn(short)
        elif passphrase == _cleaned(prompter.secret("Passphrase again")):
            return passphrase
        else:
            prompter.warn("The two differ.")


def unlock(context: Context, envelope: Envelope) -> Any:
    """Return the archive's key."""
    exported, wrong = _exported(context), "That is not the backup's passphrase."
    for remaining in reversed(range(1 if exported else _TRIES)):
        passphrase = exported or _cleaned(context.prompter.secret("Passphrase"))
        with context.prompter.working("Checking the passphrase"):
            if (key := envelope.unlock(passphrase)) is not None:
                return key
        if remaining:
            context.prompter.warn(wrong)
    raise BadInput(wrong, f"Correct {VARIABLE}." if exported else "Run the command again with the right one.")
