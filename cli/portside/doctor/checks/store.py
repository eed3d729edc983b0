"""The database, and the files round it."""

import time
from collections.abc import Iterator
from dataclasses import replace

from portside.doctor.findings import Finding, Fix, join_names, pluralize, report_error
from portside.store import StoreFault, StoreInspector

_FINDING_IDS = {
    "damaged": "store.damaged",
    "newer": "store.newer",
    "foreign": "store.foreign",
    "unusable": "store.unusable",
}


def check_store(store: StoreInspector, fault: StoreFault | None, entries: int) -> Iterator[Finding]:
    found = [] if fault and fault.kind == "foreign" else list(_check_permissions(store))
    if fault is None:
        found += _check_orphans(store)
    elif fault.kind == "damaged":
        found.append(_report_damage(store, fault))
    # A database that its owner may not open is one fault, not two.
    elif not (fault.kind == "unusable" and any(each.severity == "error" for each in found)):
        found.append(report_error(_FINDING_IDS[fault.kind], fault))
    state = f"It is sound and private, with {pluralize(entries, 'sandbox')}." if entries else "It holds no sandbox yet."
    yield from found or [Finding("store.ok", "ok", state)]


def _check_permissions(store: StoreInspector) -> Iterator[Finding]:
    wrong = store.find_wrong_modes() if store.home.is_dir() else {}
    if not wrong:
        return

    def mend(_: object) -> str:
        store.make_private()
        return f"Made {store.home} private."

    shut = any(not mode & 0o400 or (path.is_dir() and not mode & 0o100) for path, mode in wrong.items())
    # Nobody else gets past a private home.
    exposed = store.home in wrong and len(wrong) > 1
    paths = join_names([f"{path} ({wrong[path]:03o})" for path in sorted(wrong)])
    yield Finding(
        "store.permissions",
        "error" if shut or exposed else "warning",
        f"{'Not readable by you' if shut else 'Open to other users'}: {paths}",
        "`portside doctor --fix` makes them yours alone.",
        fix=Fix(mend),
    )


def _check_orphans(store: StoreInspector) -> Iterator[Finding]:
    def clear(_: object) -> str:
        aside = store.clear_orphans()
        return f"Set aside what belongs to no sandbox, in {aside}" if aside else "Deleted the leftover secrets."

    if paths := [str(path.relative_to(store.home)) for group in store.find_orphans().values() for path in group]:
        yield Finding(
            "store.orphans",
            "warning",
            f"In {store.home}, no sandbox owns {join_names(paths)}.",
            "`portside doctor --fix` clears that away, and keeps any agent's files in backups/.",
            fix=Fix(clear),
        )


def _report_damage(store: StoreInspector, fault: StoreFault) -> Finding:
    finding = report_error(_FINDING_IDS[fault.kind], fault)
    if (seconds := store.get_last_good_time()) is None:
        return replace(finding, remedy="Restore it from a backup of your own, or move it away to start afresh.")
    taken = time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    return replace(
        finding,
        remedy=f"`portside doctor --fix` offers the last good one ({taken}), and keeps this one.",
        fix=Fix(
            lambda _: f"Restored the database of {taken}. What was there is kept in {store.restore()}",
            f"Go back to the database of {taken}? Later changes are lost.",
        ),
    )
