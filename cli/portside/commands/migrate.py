"""Bringing old installs across."""

from typing import TYPE_CHECKING

import click

from portside.commands import options
from portside.commands.options import build_context, get_option
from portside.commands.ui.output import echo, print_json, print_table, wrap
from portside.errors import Failure, UsageError

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from portside.flows.core.context import Context
    from portside.legacy.report import ImportItem, ImportReport, ReportWarning

_PLANNED_VERBS = {"imported": "import", "unchanged": "leave", "skipped": "skip", "failed": "fail", "removed": "remove"}


@click.command()
@click.option("--from", "origin", metavar="PATH", help="The old install's folder or main file, if not the usual one.")
@click.option("--dry-run", is_flag=True, help="Show what would be done, and write nothing.")
@click.option("--undo", is_flag=True, help="Take back the last import.")
@click.option("--again", is_flag=True, help="Also bring back sandboxes that you destroyed since their import.")
@options.engine_option("The engine to put them on.  [default: the first local one that works]")
@options.yes_option
@options.json_option
def migrate(origin: str | None, dry_run: bool, undo: bool, again: bool, engine: str | None) -> int:
    """Import the sandboxes of NemoClaw, or a bare OpenClaw or Hermes.

    The old install is only read, and nothing is started.
    """
    if undo and (origin is not None or again or engine is not None):
        raise UsageError(
            "--undo takes back the last import, whatever its source.", "Leave out --from, --again and --engine."
        )
    if origin == "":
        raise UsageError("--from is empty.", "Give it the old install's folder, or leave it out.")
    if undo:
        return _undo(build_context(), dry_run)
    from pathlib import Path

    path = Path(origin) if origin else None
    # A shell leaves the tilde of --from=~/old as it is.
    path = path.expanduser() if path and path.parts[:1] == ("~",) else path
    return _import(build_context(), path, dry_run, again, engine)


def _import(context: "Context", origin: "Path | None", dry_run: bool, again: bool, engine: str | None) -> int:
    from portside import engines
    from portside.flows.core.recorder import record_run
    from portside.legacy import discovery
    from portside.legacy.commit import commit_import, import_lock
    from portside.legacy.planner import plan_import
    from portside.legacy.run_summary import end_run

    if engine is not None:
        engines.validate_id(engine)
    services, backup = context.services, None
    found = discovery.find_sources(origin, context.env)
    for source in found:
        context.prompter.say(f"Found {source.importer.name} in {source.path}")
    plan = plan_import(services, found, context.env, again=again)
    shown = plan.build_report()
    _print_items(context, shown.items, shown.warnings, planned=bool(plan.imports))
    if plan.imports and not dry_run:
        _confirm(context, f"Import {_format_count(len(plan.imports))}?", default=True)
        with import_lock(services), record_run(context, "migrate") as run:
            # Another import may have run while this one waited.
            if services.store.imports.read_records() != plan.records:
                plan = plan_import(services, found, context.env, again=again)
            if plan.imports:
                backup = services.store.imports.back_up("import")
                run.begin([])
                commit_import(run.context, plan, engine)
                end_run(run, plan.build_report(), {each.sandbox.id: each.sandbox.name for each in plan.imports})
    report = plan.build_report()
    _print_result(context, shown, report, backup, dry_run)
    if plan.imports and not dry_run:
        first = plan.imports[0].sandbox
        step = f"onboard {first.name} --resume" if first.is_onboarding else f"start {first.name}"
        context.prompter.say(f"Next: stop the old bot, run `portside doctor`, then `portside {step}`.")
    return int(bool(report.failures) or not plan.found_any)


def _undo(context: "Context", dry_run: bool) -> int:
    from portside.flows.core.recorder import record_run
    from portside.legacy.commit import import_lock
    from portside.legacy.report import ImportReport
    from portside.legacy.run_summary import end_run
    from portside.legacy.undo import plan_undo, undo_import

    departures, backup = plan_undo(context.services), None
    shown = report = ImportReport([departure.item for departure in departures])
    _print_items(context, shown.items, (), planned=True)
    if not dry_run:
        _confirm(context, "Take this import back?", default=False)
        with import_lock(context.services), record_run(context, "migrate") as run:
            if plan_undo(context.services) != departures:
                raise Failure("Another command has changed that import meanwhile.", "Run this one again.")
            run.begin([], retry_command="doctor migrate --undo")
            report, backup = undo_import(run.context, departures)
            end_run(run, report, {})
    _print_result(context, shown, report, backup, dry_run)
    return int(bool(report.failures))


def _confirm(context: "Context", question: str, *, default: bool) -> None:
    if not (context.assume_yes or context.prompter.interactive):
        raise UsageError("Nothing was changed, since there is no terminal to ask in.", "Add --yes to go ahead.")
    context.confirm(question, default=default)


def _print_items(
    context: "Context", items: "Sequence[ImportItem]", warnings: "Sequence[ReportWarning]", *, planned: bool
) -> None:
    if get_option("json"):
        return
    if items:
        print_table(
            ("SANDBOX", "CHANNEL", "WILL" if planned else "OUTCOME", "NOTE"),
            (
                (
                    item.sandbox or "-",
                    item.channel or "-",
                    _PLANNED_VERBS[item.outcome] if planned else item.outcome,
                    item.note,
                )
                for item in items
            ),
        )
    for warning in warnings:
        subject = ", ".join(filter(None, (warning.sandbox, warning.channel)))
        context.prompter.warn(f"{subject}: {warning.message}" if subject else warning.message)


def _print_result(
    context: "Context", shown: "ImportReport", report: "ImportReport", backup: "Path | None", dry_run: bool
) -> None:
    from portside.legacy.run_summary import format_outcomes

    if get_option("json"):
        print_json(report.to_json() | {"dryRun": dry_run, "backup": backup and str(backup)})
        return
    told = {*shown.items, *shown.warnings}
    news = [item for item in report.items if item not in told]
    _print_items(context, news, [warning for warning in report.warnings if warning not in told], planned=False)
    if dry_run:
        echo("That was a dry run: nothing was written.")
        return
    echo(wrap(f"Items: {format_outcomes(report.items)}."))
    if backup:
        context.prompter.say(f"The store as it was before is kept in {backup}")


def _format_count(count: int) -> str:
    return "1 sandbox" if count == 1 else f"{count} sandboxes"
