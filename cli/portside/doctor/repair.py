"""`--fix`: back up, repair, check again. One repair may uncover the next, and none is tried twice."""

from collections.abc import Callable
from dataclasses import replace

from portside.doctor.findings import Finding, Fix
from portside.errors import Failure
from portside.flows.core.context import Context
from portside.store import StoreInspector

_FindingKey = tuple[str, tuple[str, ...], str | None]


def apply_fixes(context: Context, findings: list[Finding], recheck: Callable[[], list[Finding]]) -> list[Finding]:
    tried: set[_FindingKey] = set()
    applied: dict[_FindingKey, Failure | None] = {}
    backed_up = False
    while True:
        blocked = {name for finding in findings if finding.blocking for name in finding.sandboxes}
        changed = False
        for finding in findings:
            fix, key = finding.fix, _get_key(finding)
            if fix is None or key in tried or (fix.starts_agent and blocked.intersection(finding.sandboxes)):
                continue
            tried.add(key)
            if _confirm(context, finding, fix):
                backed_up = backed_up or _back_up(context)
                applied[key] = _apply(context, fix)
                if failure := applied[key]:
                    context.warn(failure)
                changed = True
        if not changed:
            if not tried:
                context.prompter.say("There is nothing that --fix can repair.")
            return [
                _mark_unfixed(each, applied[_get_key(each)]) if _get_key(each) in applied else each for each in findings
            ]
        findings = recheck()


def _get_key(finding: Finding) -> _FindingKey:
    return finding.id, finding.sandboxes, finding.channel


def _mark_unfixed(finding: Finding, failure: Failure | None) -> Finding:
    """Replace the remedy of a finding that its repair did not fix, so that the same repair is not advised again."""
    if failure:
        reported = failure.detail and f"The repair reported: {failure.detail}"
        detail = f"{finding.detail}\n{reported}".strip()
        return replace(finding, remedy=f"The repair failed. {failure.summary} {failure.remedy}", detail=detail)
    # The remedy for an agent that is down points to its logs, which is still good advice.
    if finding.fix and finding.fix.starts_agent:
        return finding
    return replace(finding, remedy="The repair did not help. Fix it by hand, or report it as a bug.")


def _confirm(context: Context, finding: Finding, fix: Fix) -> bool:
    if not fix.question:
        return True
    prompter = context.prompter
    prompter.warn("".join(f"{name}: " for name in finding.sandboxes) + finding.summary, detail=finding.detail)
    if context.assume_yes:
        return True
    if not prompter.interactive:
        prompter.say("Left as it is, since there is no terminal to ask in. --yes agrees to the repair.")
    return prompter.interactive and prompter.confirm(fix.question, False)


def _back_up(context: Context) -> bool:
    if copy := StoreInspector(context.services.store.home).back_up():
        context.prompter.done(f"Backed up the database to {copy}")
    return copy is not None


def _apply(context: Context, fix: Fix) -> Failure | None:
    """Run a repair and return its failure, if any, so that the other repairs still run."""
    try:
        context.prompter.done(fix.run(context))
    except Failure as failure:
        return failure
    except OSError as error:
        remedy = "Check the disk's free space and the permissions."
        return Failure("A file could not be read or written.", remedy, detail=str(error))
    return None
