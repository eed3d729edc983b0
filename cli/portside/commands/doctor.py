"""`portside doctor`, which takes either a sandbox's name or a subcommand."""

from typing import Any

import click

from portside.commands import completion, options, runs
from portside.commands.migrate import migrate
from portside.commands.options import get_option
from portside.commands.ui.output import print_json


class _WithSubcommands(click.Command):
    """A command that also has subcommands. A click group would mistake a sandbox's name for one."""

    commands: dict[str, click.Command] = {"migrate": migrate}  # noqa: RUF012

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        word = next((arg for arg in args if arg == "--" or not arg.startswith("-")), "")
        if word not in self.commands:
            return super().make_context(info_name, args, parent, **extra)
        args.remove(word)
        # A bare parent keeps [NAME] out of the subcommand's usage line.
        above = click.Context(click.Command(self.name), parent, info_name)
        return self.commands[word].make_context(word, args, above, **extra)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.get_short_help_str(70)) for name, command in self.commands.items()])


def _complete_target(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    words = [word for word in _WithSubcommands.commands if word.startswith(typed)]
    return list(dict.fromkeys([*completion.complete_sandbox(context, parameter, typed), *words]))


@click.command(cls=_WithSubcommands)
@click.argument("name", required=False, shell_complete=_complete_target)
@click.option("--offline", is_flag=True, help="Skip the checks that call chat and model providers.")
@click.option("--fix", is_flag=True, help="Back up, repair what is safe, and check again.")
@options.background_option
@options.yes_option
@options.json_option
def doctor(name: str | None, offline: bool, fix: bool, background: bool) -> int:
    """Find out why a bot does not answer, and fix it.

    Checks this host and every sandbox, or only NAME. Without --fix it changes nothing. It exits with 1 if it finds an
    error. For a sandbox named migrate, use `portside doctor -- migrate`.
    """
    context = options.build_context()
    if background:
        from portside.flows.notifications.background import detach

        sandbox = None if name is None else context.services.store.get(name)
        arguments = {"name": sandbox and sandbox.name, "offline": offline, "fix": fix}
        runs.print_started(detach(context, "doctor", sandbox, arguments))
        return 0
    from portside.commands.ui.findings import print_findings
    from portside.doctor.command import run_doctor
    from portside.doctor.findings import has_error

    findings = run_doctor(context, name, offline=offline, fix=fix)
    if get_option("json"):
        print_json({"findings": [finding.to_json() for finding in findings]})
    else:
        print_findings(findings)
    return int(has_error(findings))
