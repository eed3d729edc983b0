"""`portside apply`."""

from typing import TYPE_CHECKING, Any

import click

from portside.commands import options
from portside.commands.options import build_context, get_option
from portside.commands.ui.output import build_error_json, print_error, print_json, print_text
from portside.domain.wording import join_names, pluralize

if TYPE_CHECKING:
    from portside.flows.fleet.diff import Change
    from portside.flows.fleet.plan import FleetPlan

_MAX_NAMES = 10


@click.command()
@click.argument("file", type=options.PATH)
@click.option("--dry-run", is_flag=True, help="Show the differences; change nothing, and run no command.")
@click.option("--no-start", is_flag=True, help="Save new sandboxes; install and start nothing for them.")
@options.qr_file_option
@options.unenforced_option
@options.input_options
def apply(file: str, *, dry_run: bool, no_start: bool) -> int:
    """Make sandboxes match a fleet file, as `portside describe` prints it.

    It shows the differences, and asks. It creates the sandboxes that are missing, and leaves alone those that the file
    leaves out. Secrets come from the variables or commands that the file names. If a sandbox fails, the others are
    still applied, and the exit code is 1.
    """
    from pathlib import Path

    from portside.files import read_text
    from portside.flows.fleet.apply import apply_plan, confirm
    from portside.flows.fleet.plan import make_plan

    context, as_json = build_context(), bool(get_option("json"))
    plan = make_plan(context, read_text(Path(file)), Path(file), start=not no_start)
    _print_plan(plan, err=as_json)
    failures = {}
    if plan.sandboxes and not dry_run:
        confirm(context, plan)
        created = {each.name for each in plan.sandboxes if each.current is None}
        for name, failure in apply_plan(context, plan):
            if failure:
                failures[name] = build_error_json(failure.message, failure.remedy)["error"]
                print_error(f"{name}: {failure.message}", failure.remedy or "Apply the file again.", False)
            else:
                context.prompter.done(f"{name} is {'created' if name in created else 'changed'}.")
    if as_json:
        failed = [{"sandbox": name, **error} for name, error in failures.items()]
        changes = [change.to_json() for each in plan.sandboxes for change in each.changes]
        print_json({"changes": changes} | ({"failures": failed} if failed else {}))
    else:
        print_text(_summarise(plan, list(failures), dry_run=dry_run))
    return int(bool(failures))


def _summarise(plan: "FleetPlan", failed: list[str], *, dry_run: bool) -> str:
    count = len(plan.sandboxes)
    sandboxes = pluralize(count, "sandbox")
    if not count:
        return "Nothing to change."
    if dry_run:
        return f"{sandboxes} would change. This was a dry run."
    if failed:
        return f"Applied to {count - len(failed)} of {sandboxes}. Failed: {', '.join(failed)}."
    return f"Applied to {sandboxes}."


def _print_plan(plan: "FleetPlan", *, err: bool) -> None:
    from portside.flows.fleet.slots import format_command

    for each in plan.sandboxes:
        print_text(each.name + ("" if each.current else " (new)"), err=err)
        for sign, line in (pair for change in each.changes for pair in _format_change(change)):
            print_text(f"  {sign} {line}", "      ", err=err, colour={"+": "green", "-": "red"}.get(sign))
        for warning in each.warnings:
            print_text(f"  ! {warning}", "    ", err=err, colour="yellow")
    if plan.commands:
        print_text("Secrets come from these commands, which run as you, outside any sandbox:", err=err)
        for variable, argv in plan.commands.items():
            print_text(f"  {variable}: {format_command(argv)}", "      ", err=err)
    if plan.left_out:
        print_text(f"Not in the file, and left alone: {join_names(plan.left_out, _MAX_NAMES)}.", err=err)


def _format_change(change: "Change") -> list[tuple[str, str]]:
    old, new, setting = change.before, change.after, change.setting
    if isinstance(old or [], list) and isinstance(new or [], list) and not setting.endswith(("command", "args")):
        lines = [("-", f"{setting}: {_format(each)}") for each in old or [] if each not in (new or [])]
        if lines := lines + [("+", f"{setting}: {_format(each)}") for each in new or [] if each not in (old or [])]:
            return lines
    if old is None or new is None:
        return [("+", f"{setting}: {_format(new)}") if old is None else ("-", f"{setting}: {_format(old)}")]
    return [("~", f"{setting}: {_format(old)} -> {_format(new)}")]


def _format(value: Any) -> str:
    import json

    if isinstance(value, dict):
        return "{" + ", ".join(f"{_format(key)}: {_format(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format, value))}]"
    return value if isinstance(value, str) and value and value.isprintable() else json.dumps(value)
