"""Parse, call, print. Each command imports its machinery when it runs, so that help costs click alone."""

import sys

import click

from portside import __version__
from portside.commands import (
    agents,
    backups,
    channels,
    config,
    dashboard,
    doctor,
    files,
    lifecycle,
    notify,
    onboard,
    reports,
    runs,
    secrets,
    settings,
)
from portside.commands.output import fail
from portside.errors import Failure


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="portside", message="%(prog)s %(version)s")
def cli() -> None:
    """Run a chat agent in a sandbox, and talk to it from your messaging apps.

    Start with `portside onboard`.
    """


for module in (
    agents,
    backups,
    channels,
    config,
    dashboard,
    doctor,
    files,
    lifecycle,
    notify,
    onboard,
    reports,
    runs,
    secrets,
    settings,
):
    for command in module.COMMANDS:
        cli.add_command(command)


@cli.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands and names in SHELL.

    For bash, add this to ~/.bashrc: eval "$(portside completion bash)"
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    click.echo(script(cli, {}, "portside", "_PORTSIDE_COMPLETE").source())


def main() -> None:
    sys.exit(run(sys.argv[1:]))


def run(arguments: list[str]) -> int:
    """The one place that turns a failure into a message and an exit code."""
    as_json = "--json" in (arguments[: arguments.index("--")] if "--" in arguments else arguments)
    try:
        return int(cli.main(arguments, prog_name="portside", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "portside"
        fail(_without_secrets(error.format_message(), arguments), f"See `{path} --help`.", as_json)
        return 2
    except (click.Abort, KeyboardInterrupt):
        fail("Interrupted.", "", as_json)
        return 130
    except Failure as failure:
        fail(failure.message, failure.remedy, as_json)
        return failure.exit_code
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        fail(f"{error.strerror or error}{where}", "Check the disk's free space and the permissions there.", as_json)
        return 1


def _without_secrets(message: str, arguments: list[str]) -> str:
    """click quotes a stray argument, and a long one may be a token that was put on the command line."""
    for argument in arguments:
        value = argument.partition("=")[2] if argument.startswith("-") else argument
        if len(value) >= 20:
            message = message.replace(value, "...")
    return message
