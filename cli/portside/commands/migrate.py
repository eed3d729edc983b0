"""Bringing old installs across."""

from typing import TYPE_CHECKING

import click

from portside.commands import options
from portside.commands.options import flow_context, noted
from portside.commands.output import echo, emit, table, wrapped
from portside.errors import BadInput, Failure

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from portside.doctor.migrate.report import Caution, Item, Report
    from portside.flows.context import Context

_INTENTS = {"imported": "import", "unchanged": "leave", "skipped": "skip", "failed": "fail", "removed": "remove"}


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
        raise BadInput(
            "--undo takes back the last import, whatever its source.", "Leave out --from, --again and --engine."
        )
    if origin == "":
        raise BadInput("--from is empty.", "Give it the old install's folder, or leave it out.")
    if undo:
        return _undo(flow_context(), dry_run)
    from pathlib import Path

    path = Path(origin) if origin else None
    # A shell leaves the tilde of --from=~/old as it is.
    path = path.expanduser() if path and path.parts[:1] == ("~",) else path
    return _import(flow_context(), path, dry_run, again, engine)


def _import(context: "Context", origin: "Path | None", dry_run: bool, again: bool, engine: str | None) -> int:
    from portside.doctor.migrate import sources
    from portside.doctor.migrate.commit import commit, import_lock
    from portside.doctor.migrate.outcome import end_run
    from portside.doctor.migrate.survey import survey
    from portside.flows import placing
    from portside.flows.recording import recording

    if engine is not None:
        placing.known(engine)
    site, backup = context.site, None
    found = sources.find(origin, context.given)
    for source in found:
        context.prompter.say(f"Found {source.importer.name} in {source.path}")
    plan = survey(site, found, context.given, again=again)
    shown = plan.report()
    _show(context, shown.items, shown.warnings, intended=bool(plan.arrivals))
    if plan.arrivals and not dry_run:
        _ask(context, f"Import {_sandboxes(len(plan.arrivals))}?", default=True)
        with import_lock(site), recording(context, "migrate") as run:
            # Another import may have run while this one waited.
            if site.store.imports.receipts() != plan.receipts:
                plan = survey(site, found, context.given, again=again)
            if plan.arrivals:
                backup = site.store.imports.back_up("import")
                run.begin([])
                commit(run.context, plan, engine)
                end_run(run, plan.report(), {each.sandbox.id: each.sandbox.name for each in plan.arrivals})
    report = plan.report()
    _conclude(context, shown, report, backup, dry_run)
    if plan.arrivals and not dry_run:
        first = plan.arrivals[0].sandbox
        step = f"onboard {first.name} --resume" if first.record.phase == "unfinished" else f"start {first.name}"
        context.prompter.say(f"Next: stop the old bot, run `portside doctor`, then `portside {step}`.")
    return int(bool(report.failures) or not plan.found)


def _undo(context: "Context", dry_run: bool) -> int:
    from portside.doctor.migrate.commit import import_lock
    from portside.doctor.migrate.outcome import end_run
    from portside.doctor.migrate.report import Report
    from portside.doctor.migrate.undo import last_import, undo
    from portside.flows.recording import recording

    departures, backup = last_import(context.site), None
    shown = report = Report([departure.item for departure in departures])
    _show(context, shown.items, (), intended=True)
    if not dry_run:
        _ask(context, "Take this import back?", default=False)
        with import_lock(context.site), recording(context, "migrate") as run:
            if last_import(context.site) != departures:
                raise Failure("Another command has changed that import meanwhile.", "Run this one again.")
            run.begin([], again="doctor migrate --undo")
            report, backup = undo(run.context, departures)
            end_run(run, report, {})
    _conclude(context, shown, report, backup, dry_run)
    return int(bool(report.failures))


def _ask(context: "Context", question: str, *, default: bool) -> None:
    if not (context.assume_yes or context.prompter.interactive):
        raise BadInput("Nothing was changed, since there is no terminal to ask in.", "Add --yes to go ahead.")
    context.confirm(question, default=default)


def _show(context: "Context", items: "Sequence[Item]", warnings: "Sequence[Caution]", *, intended: bool) -> None:
    if noted("json"):
        return
    if items:
        table(
            ("SANDBOX", "CHANNEL", "WILL" if intended else "OUTCOME", "NOTE"),
            (
                (
                    item.sandbox or "-",
                    item.channel or "-",
                    _INTENTS[item.outcome] if intended else item.outcome,
                    item.note,
                )
                for item in items
            ),
        )
    for warning in warnings:
        subject = ", ".join(filter(None, (warning.sandbox, warning.channel)))
        context.prompter.warn(f"{subject}: {warning.message}" if subject else warning.message)


def _conclude(context: "Context", shown: "Report", report: "Report", backup: "Path | None", dry_run: bool) -> None:
    from portside.doctor.migrate.outcome import counts

    if noted("json"):
        emit(report.to_json() | {"dryRun": dry_run, "backup": backup and str(backup)})
        return
    told = {*shown.items, *shown.warnings}
    news = [item for item in report.items if item not in told]
    _show(context, news, [warning for warning in report.warnings if warning not in told], intended=False)
    if dry_run:
        echo("That was a dry run: nothing was written.")
        return
    echo(wrapped(f"Items: {counts(report.items)}."))
    if backup:
        context.prompter.say(f"The store as it was before is kept in {backup}")


def _sandboxes(count: int) -> str:
    return "1 sandbox" if count == 1 else f"{count} sandboxes"
