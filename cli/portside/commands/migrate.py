"""`portside doctor migrate`."""

from functools import partial
from typing import TYPE_CHECKING

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, print_document
from portside.commands.ui.output import print_table
from portside.errors import UsageError

if TYPE_CHECKING:
    from pathlib import Path

    from portside.flows.core.context import Context
    from portside.legacy.report import ImportReport

_ACTIONS = {"imported": "import", "unchanged": "leave", "skipped": "skip", "failed": "fail", "removed": "remove"}


@click.command()
@click.option("--from", "origin", metavar="PATH", help="The old install's folder or main file, if not the usual one.")
@click.option("--dry-run", is_flag=True, help="Show what would be done, and write nothing.")
@click.option("--undo", is_flag=True, help="Undo the last import.")
@click.option("--again", is_flag=True, help="Also import again the sandboxes that you have destroyed.")
@options.engine_option("The engine to put them on.  [default: the first local one that works]")
@options.yes_option
@options.json_option
def migrate(origin: str | None, dry_run: bool, undo: bool, again: bool, engine: str | None) -> int:
    """Import the sandboxes of NemoClaw, OpenClaw or Hermes.

    The old install is only read, and nothing is started.
    """
    if undo and (origin is not None or again or engine is not None):
        raise UsageError("--undo always undoes the last import.", "Leave out --from, --again and --engine.")
    if origin == "":
        raise UsageError("--from is empty.", "Give it the old install's folder, or leave it out.")
    if undo:
        return _undo(build_context(), dry_run)
    from pathlib import Path

    from portside import engines
    from portside.legacy import commit, discovery, planner

    context, path = build_context(), Path(origin) if origin else None
    # A shell does not expand the tilde in --from=~/old.
    path = path.expanduser() if path and path.parts[:1] == ("~",) else path
    if engine is not None:
        engines.validate_id(engine)
    sources, backup = discovery.find_sources(path, context.env), None
    for source in sources:
        context.prompter.say(f"Found {source.importer.name} in {source.path}")
    make_plan = partial(planner.plan_import, context.services, sources, context.env, again=again)
    plan = make_plan()
    shown, count = plan.build_report(), len(plan.imports)
    _print_items(context, shown, planned=bool(count))
    if count and not dry_run:
        _confirm(context, f"Import {count} sandbox{'es' * (count != 1)}?", default=True)
        plan, backup = commit.run_import(context, plan, make_plan, engine)
    report = plan.build_report()
    _print_result(context, shown, report, backup, dry_run)
    if plan.imports and not dry_run:
        first = plan.imports[0].sandbox
        step = f"onboard {first.name} --resume" if first.is_onboarding else f"start {first.name}"
        context.prompter.say(f"Next: stop the old bot, run `portside doctor`, then `portside {step}`.")
    return int(bool(report.failures) or not plan.found_any)


def _undo(context: "Context", dry_run: bool) -> int:
    from portside.legacy.report import ImportReport
    from portside.legacy.undo import plan_undo, run_undo

    planned, backup = plan_undo(context.services), None
    shown = report = ImportReport([undo.item for undo in planned])
    _print_items(context, shown, planned=True)
    if not dry_run:
        _confirm(context, "Take this import back?", default=False)
        report, backup = run_undo(context, planned)
    _print_result(context, shown, report, backup, dry_run)
    return int(bool(report.failures))


def _confirm(context: "Context", question: str, *, default: bool) -> None:
    if not (context.assume_yes or context.prompter.interactive):
        raise UsageError("Nothing was changed, since there is no terminal to ask in.", "Add --yes to go ahead.")
    context.confirm(question, default=default)


def _print_items(context: "Context", report: "ImportReport", *, planned: bool) -> None:
    if get_option("json"):
        return
    rows = [
        (item.sandbox or "-", item.channel or "-", _ACTIONS[item.outcome] if planned else item.outcome, item.note)
        for item in report.items
    ]
    if rows:
        print_table(("SANDBOX", "CHANNEL", "ACTION" if planned else "RESULT", "NOTE"), rows)
    for warning in report.warnings:
        # It may name a path. The run is recorded elsewhere, so this reaches only the shell.
        shell_line = warning.prefix + warning.message
        context.prompter.warn(shell_line)


def _print_result(
    context: "Context", shown: "ImportReport", report: "ImportReport", backup: "Path | None", dry_run: bool
) -> None:
    from portside.legacy.run_summary import format_outcomes

    _print_items(context, report.without(shown), planned=False)
    text = "That was a dry run: nothing was written." if dry_run else format_outcomes(report.items)
    print_document(report.to_json() | {"dryRun": dry_run, "backup": backup and str(backup)}, text)
    if backup and not get_option("json"):
        context.prompter.say(f"A backup of the store from before this change is in {backup}")
