"""`portside apply`."""

from typing import TYPE_CHECKING, Any

import click

from portside.commands import options
from portside.commands.options import build_context, get_option
from portside.commands.ui.output import build_error_json, print_error, print_json, print_text
from portside.domain.wording import join_names, pluralize

if TYPE_CHECKING:
    from portside.errors import Failure
    from portside.flows.fleet.diff import Change
    from portside.flows.fleet.plan import FleetPlan

_MAX_NAMES = 10


@click.command()
@click.argument("file", type=options.PATH)
@click.option("--dry-run", is_flag=True, help="Show the differences; change nothing, and run no command.")
@click.option("--no-start", is_flag=True, help="Save new sandboxes; install and start nothing for them.")
@click.option(
    "--refresh-secrets", is_flag=True, help="Run the commands of stored secrets too, and rotate what differs."
)
@options.qr_file_option
@options.unenforced_option
@options.input_options
def apply(file: str, *, dry_run: bool, no_start: bool, refresh_secrets: bool) -> int:
    """Make sandboxes match a fleet file, as `portside describe` prints it.

    It shows the differences, and asks. It creates the sandboxes that are missing, and leaves alone those that the file
    leaves out. Secrets come from the variables or commands that the file names. If a sandbox fails, the others are
    still applied, and the exit code is 1.
    """
    from functools import partial
    from pathlib import Path

    from portside.errors import Interrupted
    from portside.files import read_text
    from portside.flows.fleet.apply import apply_plan, confirm, run_commands
    from portside.flows.fleet.plan import make_plan

    if file == "-":
        raise click.UsageError("apply needs a file, and does not read stdin: paths and commands start at its folder.")
    context, as_json = build_context(), bool(get_option("json"))
    env_file = Path(get_option("env_file")) if get_option("env_file") else None
    source = read_text(Path(file))
    make = partial(
        make_plan, context, source, Path(file), start=not no_start, env_file=env_file, refresh=refresh_secrets
    )
    plan = make()
    if refresh_secrets and plan.commands and not dry_run:
        _print_commands(plan, err=as_json)
        plan = make(outputs=run_commands(context, plan))
    _print_plan(plan, err=as_json)
    results: dict[str, Failure | None] = {}
    if plan.sandboxes and not dry_run:
        confirm(context, plan)
        created = {each.name for each in plan.sandboxes if each.current is None}
        for name, failure in apply_plan(context, plan):
            results[name] = failure
            if failure:
                print_error(f"{name}: {failure.message}", failure.remedy, False)
            else:
                context.prompter.done(f"{name} is {'created' if name in created else 'changed'}.")
    interrupted = next((name for name, failure in results.items() if isinstance(failure, Interrupted)), "")
    if as_json:
        print_json(_build_document(plan, results))
    elif interrupted:
        print_text(_summarise_interruption(plan, results, interrupted))
    else:
        print_text(_summarise(plan, [name for name, failure in results.items() if failure], dry_run=dry_run))
    return Interrupted.exit_code if interrupted else int(any(results.values()))


def _build_document(plan: "FleetPlan", results: "dict[str, Failure | None]") -> dict[str, Any]:
    errors = {name: (failure.message, failure.remedy) for name, failure in results.items() if failure}
    untried = [each.name for each in plan.sandboxes if results and each.name not in results]
    errors |= dict.fromkeys(untried, ("It was not tried.", "Apply the file again."))
    failed = [{"sandbox": name, **build_error_json(*error)["error"]} for name, error in errors.items()]
    changes = [change.to_json() for each in plan.sandboxes for change in each.changes]
    return {"changes": changes} | ({"failures": failed} if failed else {})


def _summarise_interruption(plan: "FleetPlan", results: "dict[str, Failure | None]", interrupted: str) -> str:
    groups = {
        "Done": [name for name, failure in results.items() if not failure],
        "Failed": [name for name, failure in results.items() if failure and name != interrupted],
        "Interrupted": [interrupted],
        "Not tried": [each.name for each in plan.sandboxes if each.name not in results],
    }
    return " ".join(f"{label}: {', '.join(names)}." for label, names in groups.items() if names)


def _summarise(plan: "FleetPlan", failed: list[str], *, dry_run: bool) -> str:
    count = len(plan.sandboxes)
    sandboxes = pluralize(count, "sandbox")
    if not count:
        return "This was a dry run, so no secret was compared." if plan.commands else "Nothing to change."
    if dry_run:
        return f"{sandboxes} would change. This was a dry run."
    if failed:
        return f"Applied to {count - len(failed)} of {sandboxes}. Failed: {', '.join(failed)}."
    return f"Applied to {sandboxes}."


def _print_plan(plan: "FleetPlan", *, err: bool) -> None:
    for each in plan.sandboxes:
        print_text(each.name + ("" if each.current else " (new)"), err=err)
        for sign, line in (pair for change in each.changes for pair in _format_change(change)):
            print_text(f"  {sign} {line}", "      ", err=err, colour={"+": "green", "-": "red"}.get(sign))
        for warning in each.warnings:
            print_text(f"  ! {warning}", "    ", err=err, colour="yellow")
    _print_commands(plan, err=err)
    if plan.left_out:
        print_text(f"Not in the file, and left alone: {join_names(plan.left_out, _MAX_NAMES)}.", err=err)
    for note in plan.notes:
        print_text(f"! {note}", "  ", err=err, colour="yellow")


def _print_commands(plan: "FleetPlan", *, err: bool) -> None:
    from portside.flows.fleet.slots import format_command

    if plan.commands:
        print_text("Secrets come from these commands, which run as you, outside any sandbox:", err=err)
    for variable, argv in plan.commands.items():
        print_text(f"  {variable}: {format_command(argv)}", "      ", err=err)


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
    is_plain = isinstance(value, str) and value.isprintable() and value[:1] not in ("", "*", "@")
    return value if is_plain else json.dumps(value)
