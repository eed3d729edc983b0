"""A whole `doctor` command. In the background, it is a run, with a verdict for each sandbox."""

from portside.doctor.examine import examine
from portside.doctor.findings import Finding, by_sandbox, has_error, tally
from portside.doctor.repair import repair
from portside.flows.context import Context
from portside.flows.recording import recording
from portside.plan.runs import Level, Status, Summary

_LEVELS: dict[str, Level] = {"ok": "done", "unchecked": "note", "warning": "warning", "error": "error"}
_MOST_CAUSES = 3


def diagnose(context: Context, name: str | None, *, offline: bool, fix: bool) -> list[Finding]:
    with recording(context, "doctor", name) as run:

        def check() -> list[Finding]:
            with run.working("Checking"):
                return examine(run.context, name, offline=offline)

        findings = repair(run.context, check(), check) if fix else check()
        if run.lease:
            run.note([(_LEVELS[finding.severity], _line(finding)) for finding in findings])
            whole = _verdict(findings, name or "this host")
            run.end(*whole, None if name else _verdicts(context, findings))
        return findings


def _line(finding: Finding) -> str:
    subject = ", ".join(filter(None, [*finding.sandboxes, finding.channel]))
    return f"{finding.id}{f' ({subject})' if subject else ''}: {finding.message} {finding.advice}".strip()


def _verdicts(context: Context, findings: list[Finding]) -> dict[str, tuple[Status, Summary]]:
    """Each sandbox's chat hears of that sandbox and of the host, and of no other."""
    own = by_sandbox(findings)
    names = context.site.store.names()
    return {key: _verdict([*own[name], *own[""]], name) for key, name in names.items() if own[name]}


def _verdict(findings: list[Finding], subject: str) -> tuple[Status, Summary]:
    failed = has_error(findings)
    faults = [finding for finding in findings if finding.severity == ("error" if failed else "warning")]
    causes = [finding.message for finding in faults[:_MOST_CAUSES]]
    remedies = dict.fromkeys(finding.advice for finding in faults[:_MOST_CAUSES] if finding.remedy)
    summary = Summary(f"Checked {subject}. {tally(findings)}.", "\n".join(causes), "\n".join(remedies))
    return "failed" if failed else "succeeded", summary
