"""Prints what a command with --all did to each sandbox."""

from dataclasses import asdict

from portside.commands.ui.output import build_error_json, print_error, print_json, print_table, print_text
from portside.flows.batch import BatchResult
from portside.redact import redact


def print_batch(result: BatchResult, as_json: bool) -> int:
    """Print the result, and return the exit code."""
    failure, rows = result.failure, sorted(result.sandboxes, key=lambda each: each.name)
    if as_json:
        error = build_error_json(failure.message, failure.remedy) if failure else {}
        print_json({"sandboxes": [asdict(each) | {"message": redact(each.message)} for each in rows], **error})
    elif rows:
        print_table(("SANDBOX", "OUTCOME", "DETAIL"), [(each.name, each.outcome, each.message) for each in rows])
    else:
        print_text("There are no sandboxes to act on.")
    if failure:
        print_error(failure.message, failure.remedy, as_json=False)
    return failure.exit_code if failure else 0
