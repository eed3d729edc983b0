"""Runs the `doctor` command. In the background it is recorded as a run, with a summary for each sandbox."""

from portside.doctor.findings import Finding, format_counts, group_by_sandbox, has_error
from portside.doctor.runner import run_checks
from portside.domain.runs import RunStatus, RunSummary, StepLevel
from portside.flows.core.context import Context
from portside.flows.core.recorder import record_run

_LEVELS: dict[str, StepLevel] = {"ok": "done", "unchecked": "note", "warning": "warning", "error": "error"}
_MAX_CAUSES = 3


def run_doctor(context: Context, name: str | None, *, offline: bool, fix: bool) -> list[Finding]:
    with record_run(context, "doctor", name) as run:

        def check() -> list[Finding]:
            with run.working("Checking"):
                return run_checks(run.context, name, offline=offline)

        findings = check()
        if fix:
            from portside.doctor.repair import apply_fixes

            findings = apply_fixes(run.context, findings, check)
        if run.lease:
            run.append([(_LEVELS[finding.severity], _format_finding(finding)) for finding in findings])
            whole = _summarize(findings, name or "this host")
            run.end(*whole, None if name else _summarize_each(context, findings))
        return findings


def _format_finding(finding: Finding) -> str:
    subject = ", ".join(filter(None, [*finding.sandboxes, finding.channel]))
    return f"{finding.id}{f' ({subject})' if subject else ''}: {finding.message} {finding.full_remedy}".strip()


def _summarize_each(context: Context, findings: list[Finding]) -> dict[str, tuple[RunStatus, RunSummary]]:
    """Summarize each sandbox's findings with the host's, so that no chat learns of another sandbox."""
    own = group_by_sandbox(findings)
    names = context.services.store.get_names()
    return {key: _summarize([*own[name], *own[""]], name) for key, name in names.items() if own[name]}


def _summarize(findings: list[Finding], subject: str) -> tuple[RunStatus, RunSummary]:
    failed = has_error(findings)
    faults = [finding for finding in findings if finding.severity == ("error" if failed else "warning")]
    faults = faults[:_MAX_CAUSES]
    summary = RunSummary(
        f"Checked {subject}. {format_counts(findings)}.",
        "\n".join(fault.summary for fault in faults),
        "\n".join(dict.fromkeys(fault.full_remedy for fault in faults if fault.remedy)),
        "\n".join(fault.detail for fault in faults if fault.detail),
    )
    return "failed" if failed else "succeeded", summary
