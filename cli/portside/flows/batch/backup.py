"""`backup --all`: an archive of each sandbox, in one folder."""

import os
import time
from dataclasses import replace
from pathlib import Path

from portside.domain.wording import format_size
from portside.errors import Failure, UsageError
from portside.files import make_private_dir, to_failure
from portside.flows.backup import create, passphrase
from portside.flows.backup.output_file import check_destination, expand_home
from portside.flows.batch import BatchResult
from portside.flows.core.context import Context
from portside.flows.core.shared_paths import refuse_shared
from portside.prompter import drop_repeats


def back_up_all(context: Context, path: str, *, with_secrets: bool) -> BatchResult:
    store, folder, result = context.services.store, _check_folder(context, path), BatchResult()
    unfinished = {each.name for each in store.list_readable() if each.is_onboarding}
    for name in sorted(unfinished):
        result.add(name, "skipped", "Its onboarding is unfinished.")
    files = {name: folder / f"{name}.backup" for name in sorted(set(store.get_names().values()) - unfinished)}
    if not files:
        return result
    if replaced := [file.name for file in files.values() if os.path.lexists(file)]:
        remedy = "Name another folder, or add --yes to replace them."
        context.require_consent(f"{folder} already has {', '.join(replaced)}.", "Replace them?", remedy)
    if with_secrets:
        context = replace(context, env={**context.env, passphrase.VARIABLE: passphrase.choose(context)})
    make_private_dir(folder)
    context = replace(context, prompter=drop_repeats(context.prompter))
    for name, file in files.items():
        agreed = replace(context, assume_yes=context.assume_yes or file.name in replaced)
        try:
            written = create.back_up(agreed, name, str(file), with_secrets=with_secrets)
        except (Failure, OSError) as error:
            failure = to_failure(error)
            context.warn(failure.reword(prefix=f"{name} is not backed up. "))
            result.add(name, "failed", failure.summary)
        else:
            result.add(name, "done", f"{written.path} ({format_size(written.size)})", str(written.path))
    if failed := result.list_names("failed"):
        remedy = f"Fix the cause, then run: portside backup {failed[0]} FILE"
        result.failure = Failure(f"No backup was written of {', '.join(failed)}.", remedy)
    return result


def _check_folder(context: Context, path: str) -> Path:
    if not path.strip():
        raise UsageError("The folder's name is empty.", "Name a folder, such as backups.")
    folder = Path(os.path.realpath(expand_home(path)))
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise UsageError("The path is not a folder.", "With --all, name a folder.", detail=str(nearest))
    check_destination(context, folder, nearest)
    names = [each.name for each in context.services.store.list_readable() if not each.is_onboarding]
    refuse_shared(context.services, folder, "the other sandboxes' backups", names if len(names) == 1 else ())
    return folder


def offer_backups(context: Context) -> None:
    """Offer to back every sandbox up, at a terminal. Raise if one fails, so that nothing is deleted."""
    prompter, default = context.prompter, f"~/portside-backups-{time.strftime('%Y-%m-%d')}"
    if not prompter.confirm("Back the sandboxes up first?", True):
        return
    folder = context.ask_until_valid(lambda: _check_folder(context, prompter.text("Folder", default).strip()))
    with_secrets = prompter.confirm("Include their tokens and keys, under a passphrase?", True)
    result = back_up_all(context, str(folder), with_secrets=with_secrets)
    if result.failure:
        remedy = "Fix the cause, or decline the backups, then run the command again."
        raise result.failure.reword(prefix="Nothing is deleted. ", remedy=remedy)
    prompter.done(f"Backed up {', '.join(result.list_names('done'))} to {folder}")
