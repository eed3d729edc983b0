"""Works out what an import would do. Nothing is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from portside.doctor.importers.base import Candidate, Remark, Unusable
from portside.doctor.migrate import names
from portside.doctor.migrate.arrival import Arrival, arrival_of, digest_of
from portside.doctor.migrate.report import Caution, Item, Outcome, Report
from portside.doctor.migrate.sources import Source, reason
from portside.errors import Failure
from portside.store import Receipt
from portside.supervisor.site import Site

_STOP_FIRST = (
    "Stop the old bot before you start its import: two programs on one token take each other's messages. "
    "Nothing is started for you."
)


@dataclass
class Survey:
    arrivals: list[Arrival] = field(default_factory=list)
    # Of all that is not an arrival.
    rest: Report = field(default_factory=Report)
    # Whether any source holds a sandbox, imported already or not.
    found: bool = False
    # What the store held of earlier imports.
    receipts: Mapping[str, Receipt] = field(default_factory=dict)

    def report(self) -> Report:
        report = Report()
        for arrival in self.arrivals:
            report.extend(arrival.report)
        report.extend(self.rest)
        if any(arrival.sandbox.plan.channels for arrival in self.arrivals):
            report.warnings.append(Caution(None, None, _STOP_FIRST))
        return report


def survey(site: Site, sources: Sequence[Source], variables: Mapping[str, str], *, again: bool = False) -> Survey:
    """`again` brings back the sandboxes that were destroyed since their import."""
    result = Survey(receipts=site.store.imports.receipts())
    present = site.store.names()
    fresh: dict[str, Candidate] = {}
    for source in sources:
        before, advice = len(fresh), Report()
        items = list(source.read(variables))
        for item in items:
            if isinstance(item, Unusable):
                (advice if item.remark.kind == "warning" else result.rest).add(item.name, item.remark)
                continue
            result.found = True
            sandbox_id = source.local_id(item)
            receipt = result.receipts.get(sandbox_id)
            if receipt and receipt.landed and (sandbox_id in present or not again):
                result.rest.extend(_seen_before(item, receipt, destroyed=sandbox_id not in present))
            else:
                fresh[sandbox_id] = item
        if all(isinstance(item, Unusable) for item in items) or len(fresh) > before:
            result.rest.extend(advice)
    for sandbox_id, name in names.assign({key: each.name for key, each in fresh.items()}, present.values()).items():
        try:
            result.arrivals.append(arrival_of(fresh[sandbox_id], sandbox_id, name))
        except Failure as failure:
            result.rest.add(name, Remark("failed", reason(failure)))
    if not (result.found or result.rest.items):
        raise Failure(
            f"Found no sandbox to import in {', '.join(str(source.path) for source in sources)}.",
            "If the install is elsewhere, name its folder with --from.",
        )
    return result


def _seen_before(candidate: Candidate, receipt: Receipt, *, destroyed: bool) -> Report:
    name, report = receipt.name, Report()
    outcome: Outcome = "skipped" if destroyed else "unchanged"
    note = "imported before" + ("" if name == candidate.name else f", from {candidate.name[:80]!r}")
    if destroyed:
        note = "destroyed since its import; --again brings it back"
    elif digest_of(candidate) != receipt.digest:
        note += "; its source has changed since"
        how = f"To take the source's version instead, run `portside destroy {name}`, then import with --again."
        report.add(name, Remark("warning", f"Its source has changed since the import, and it is left as it is. {how}"))
    report.items.append(Item(name, None, outcome, note))
    report.items += [Item(name, channel.id, outcome, "as its sandbox") for channel in candidate.channels]
    for remark in candidate.remarks:
        if remark.kind != "warning" and not destroyed:
            report.add(name, remark)
    return report
