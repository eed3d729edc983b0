"""Works out what an import would do. Nothing is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from portside.errors import Failure
from portside.legacy import names
from portside.legacy.convert import PlannedImport, convert_candidate, hash_candidate
from portside.legacy.discovery import ImportSource, describe_error
from portside.legacy.importers.base import ImportCandidate, ImportNote, UnusableItem
from portside.legacy.report import ImportItem, ImportOutcome, ImportReport, ReportWarning
from portside.services import Services
from portside.store import ImportRecord

_STOP_FIRST = (
    "Stop the old bot before you start its import: two programs on one token take each other's messages. "
    "Nothing is started for you."
)


@dataclass
class ImportPlan:
    imports: list[PlannedImport] = field(default_factory=list)
    # The report on everything that is not in `imports`.
    others: ImportReport = field(default_factory=ImportReport)
    # Whether any source holds a sandbox, imported already or not.
    found_any: bool = False
    # The store's records of earlier imports, when the plan was made.
    records: Mapping[str, ImportRecord] = field(default_factory=dict)

    def build_report(self) -> ImportReport:
        report = ImportReport()
        for planned in self.imports:
            report.extend(planned.report)
        report.extend(self.others)
        if any(planned.sandbox.plan.channels for planned in self.imports):
            report.warnings.append(ReportWarning(None, None, _STOP_FIRST))
        return report


def plan_import(
    services: Services, sources: Sequence[ImportSource], env: Mapping[str, str], *, again: bool = False
) -> ImportPlan:
    """Plan the import of the sources. `again` includes the sandboxes that were destroyed since their import."""
    plan = ImportPlan(records=services.store.imports.read_records())
    present = services.store.get_names()
    fresh: dict[str, ImportCandidate] = {}
    for source in sources:
        before, advice = len(fresh), ImportReport()
        items = list(source.read(env))
        for item in items:
            if isinstance(item, UnusableItem):
                (advice if item.note.kind == "warning" else plan.others).add(item.name, item.note)
                continue
            plan.found_any = True
            sandbox_id = source.derive_id(item)
            record = plan.records.get(sandbox_id)
            if record and record.committed and (sandbox_id in present or not again):
                plan.others.extend(_report_existing(item, record, destroyed=sandbox_id not in present))
            else:
                fresh[sandbox_id] = item
        if all(isinstance(item, UnusableItem) for item in items) or len(fresh) > before:
            plan.others.extend(advice)
    for sandbox_id, name in names.assign({key: each.name for key, each in fresh.items()}, present.values()).items():
        try:
            plan.imports.append(convert_candidate(fresh[sandbox_id], sandbox_id, name))
        except Failure as failure:
            plan.others.add(name, ImportNote("failed", describe_error(failure)))
    if not (plan.found_any or plan.others.items):
        remedy = "If the install is elsewhere, name its folder with --from."
        searched = ", ".join(str(source.path) for source in sources)
        raise Failure("Found no sandbox to import.", remedy, detail=f"Looked in {searched}.")
    return plan


def _report_existing(candidate: ImportCandidate, record: ImportRecord, *, destroyed: bool) -> ImportReport:
    name, report = record.name, ImportReport()
    outcome: ImportOutcome = "skipped" if destroyed else "unchanged"
    note = "imported before" + ("" if name == candidate.name else f", from {candidate.name[:80]!r}")
    if destroyed:
        note = "destroyed since its import; --again brings it back"
    elif hash_candidate(candidate) != record.digest:
        note += "; its source has changed since"
        text = "Its source has changed since the import, and it is left as it is."
        remedy = f"To take the source's version instead, run `portside destroy {name}`, then import with --again."
        report.add(name, ImportNote("warning", f"{text} {remedy}"))
    report.items.append(ImportItem(name, None, outcome, note))
    report.items += [ImportItem(name, channel.id, outcome, "as its sandbox") for channel in candidate.channels]
    for problem in candidate.notes:
        if problem.kind != "warning" and not destroyed:
            report.add(name, problem)
    return report
