"""Gets the passphrase of a backup that holds secrets, from a variable or the terminal."""

import unicodedata
from typing import Any

from portside.errors import MissingInput, UsageError
from portside.flows.backup.envelope import Envelope
from portside.flows.core.context import Context
from portside.parsing.documents import remove_invisible
from portside.parsing.tokens import refuse_reference

VARIABLE = "PORTSIDE_BACKUP_PASSPHRASE"
_MIN_LENGTH = 8
_MAX_ATTEMPTS = 3


def _normalise(raw: str) -> str:
    """Normalise to NFC, since another machine's keyboard may compose the same letters differently."""
    return unicodedata.normalize("NFC", raw.strip()).encode(errors="backslashreplace").decode()


def _clean(raw: str) -> str:
    """An env file loses invisible characters, such as Persian's non-joiner, so a typed passphrase does too."""
    return _normalise(remove_invisible(raw))


def _read_from_env(context: Context) -> str:
    if not (context.get_env(VARIABLE) or context.prompter.interactive):
        raise MissingInput([f"{VARIABLE} (the backup's passphrase)"])
    return _normalise(context.get_env(VARIABLE))


def choose(context: Context) -> str:
    prompter, short = context.prompter, f"A passphrase takes at least {_MIN_LENGTH} characters."
    if exported := _read_from_env(context):
        if len(passphrase := _clean(exported)) < _MIN_LENGTH:
            raise UsageError(short, f"Put a longer one in {VARIABLE}.")
        if "://" in passphrase:
            refuse_reference(passphrase, VARIABLE)
        return passphrase
    prompter.say("Keep the passphrase safe. Nothing opens the backup without it.")
    while True:
        passphrase = _clean(prompter.secret("Passphrase"))
        if len(passphrase) < _MIN_LENGTH:
            prompter.warn(short)
        elif passphrase == _clean(prompter.secret("Passphrase again")):
            return passphrase
        else:
            prompter.warn("The two passphrases differ.")


def unlock(context: Context, envelope: Envelope) -> Any:
    """Return the archive's key."""
    exported, wrong = _read_from_env(context), "That is not the backup's passphrase."
    for remaining in reversed(range(1 if exported else _MAX_ATTEMPTS)):
        passphrase = exported or _normalise(context.prompter.secret("Passphrase"))
        with context.prompter.working("Checking the passphrase"):
            # A backup of 0.3.0 may be locked with the invisible characters.
            for spelling in dict.fromkeys((_clean(passphrase), passphrase)):
                if (key := envelope.unlock(spelling)) is not None:
                    return key
        if remaining:
            context.prompter.warn(wrong)
    raise UsageError(wrong, f"Correct {VARIABLE}." if exported else "Run the command again with the right one.")
