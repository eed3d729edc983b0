"""Checks the database, and the other files in Portside's home."""

import time
from collections.abc import Iterator
from dataclasses import replace

from portside.doctor.findings import Finding, Fix, Severity, report_failure
from portside.domain.wording import join_names, pluralize
from portside.store import StoreFault, StoreInspector

_FINDING_IDS = {"newer": "store.newer", "foreign": "store.foreign", "unusable": "store.unusable"}


def check_store(store: StoreInspector, fault: StoreFault | None, count: int) -> Iterator[Finding]:
    found = [] if fault and fault.kind == "foreign" else list(_check_permissions(store))
    if fault is None:
        found += _check_orphans(store)
    elif fault.kind == "damaged":
        found.append(_report_damage(store, fault))
    # A database that its owner may not open is one fault, not two.
    elif not (fault.kind == "unusable" and any(each.severity == "error" for each in found)):
        found.append(report_failure(_FINDING_IDS[fault.kind], fault))
    state = f"is intact and private, with {pluralize(count, 'sandbox')}" if count else "holds no sandbox yet"
    yield from found or [Finding("store.ok", "ok", f"The store {state}.")]


def _check_permissions(store: StoreInspector) -> Iterator[Finding]:
    wrong = store.find_wrong_modes() if store.home.is_dir() else {}
    if not wrong:
        return

    def repair(_: object) -> str:
        store.make_private()
        return f"Made {store.home} private."

    locked = any(not mode & 0o400 or (path.is_dir() and not mode & 0o100) for path, mode in wrong.items())
    # Other users can reach the files only if the home folder is open too.
    exposed = store.home in wrong and len(wrong) > 1
    paths = join_names([f"{path} ({wrong[path]:03o})" for path in sorted(wrong)])
    message = f"Some of Portside's files are {'not readable by you' if locked else 'open to other users'}."
    remedy = "`portside doctor --fix` makes them private to you."
    severity: Severity = "error" if locked or exposed else "warning"
    yield Finding("store.permissions", severity, message, remedy, fix=Fix(repair), detail=paths)


def _check_orphans(store: StoreInspector) -> Iterator[Finding]:
    def clear(_: object) -> str:
        aside = store.clear_orphans()
        return f"Set aside what belongs to no sandbox, in {aside}" if aside else "Deleted the leftover secrets."

    if paths := [str(path.relative_to(store.home)) for group in store.find_orphans().values() for path in group]:
        detail = f"In {store.home}, no sandbox owns {join_names(paths)}."
        remedy = "`portside doctor --fix` clears them away, and keeps any agent's files in backups/."
        summary = "The store has leftover files."
        yield Finding("store.orphans", "warning", summary, remedy, fix=Fix(clear), detail=detail)


def _report_damage(store: StoreInspector, fault: StoreFault) -> Finding:
    if (seconds := store.get_last_good_time()) is None:
        return report_failure("store.damaged", fault, "Restore your own backup of it, or move it away to start afresh.")
    taken = time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    fix = Fix(
        lambda _: f"Restored the database of {taken}. What was there is kept in {store.restore()}",
        f"Go back to the database of {taken}? Later changes are lost.",
    )
    remedy = f"`portside doctor --fix` offers to restore the last good copy ({taken}), and keeps the damaged one."
    return replace(report_failure("store.damaged", fault, remedy), fix=fix)
