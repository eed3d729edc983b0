"""A passphrase opens its backup whether it comes from an env file, a variable or the keyboard."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from portside.errors import UsageError
from portside.flows.backup import passphrase
from portside.flows.core.inputs import read_env_file

TYPED = "a non\u200cjoiner\u00a0and more"


def context_with(value):
    prompter = SimpleNamespace(interactive=False, working=lambda _: nullcontext())
    return SimpleNamespace(get_env=lambda _: value, prompter=prompter)


def unlock(locked_with, given):
    return passphrase.unlock(context_with(given), SimpleNamespace(unlock={locked_with: "the key"}.get))


def test_invisible_characters_do_not_lock_the_owner_out(tmp_path):
    (tmp_path / "env").write_text(f"{passphrase.VARIABLE}={TYPED}\n")
    filed = read_env_file(tmp_path / "env")[passphrase.VARIABLE]
    for first, later in ((TYPED, filed), (filed, TYPED)):
        assert unlock(passphrase.choose(context_with(first)), later) == "the key"
    with pytest.raises(UsageError, match="not the backup's passphrase"):
        unlock(filed, f"{TYPED}!")


def test_a_reference_to_a_passphrase_does_not_lock_a_backup():
    with pytest.raises(UsageError, match="is a reference"):
        passphrase.choose(context_with("op://bots/backup/passphrase"))


def test_a_backup_that_was_locked_with_them_still_opens():
    assert unlock(TYPED, TYPED) == "the key"
