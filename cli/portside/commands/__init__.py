"""Parse, call, print. Each command imports its machinery when it runs, so that help costs click alone."""

import atexit
import gc
import os
import sys
from importlib import import_module

import click

from portside import __version__
from portside.commands.ui import stdio
from portside.commands.ui.output import print_error
from portside.errors import Failure

BUG = "Portside has a bug"
# The commands that each module lists in its COMMANDS.
_MODULES = {
    **{name: name for name in "agents channels completion config cp dashboard doctor exec list logs".split()},  # noqa: SIM905
    **{name: name for name in "manifests model network notify onboard plan runs secrets share status".split()},  # noqa: SIM905
    "backup": "backup restore",
    "lifecycle": "autostart destroy restart serve start stop",
    "rebuild": "rebuild rollback",
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names.split()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a name that is mistyped, click suggests one from among those that are loaded.
        for module in [_MODULE_OF[cmd_name]] if cmd_name in _MODULE_OF else _MODULES:
            for command in import_module(f"{__name__}.{module}").COMMANDS:
                self.add_command(command)
        return super().get_command(ctx, cmd_name)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="portside", message="%(prog)s %(version)s")
def cli() -> None:
    """Run a chat agent in a sandbox, and talk to it from your messaging apps.

    Start with `portside onboard`.
    """


def main() -> None:
    stdio.install()
    # Most of a short command is imports, which make no garbage. Looking for it costs a tenth of the time.
    gc.set_threshold(20_000)
    codes: list[int] = []
    # It is registered first, so it runs after every other exit handler.
    atexit.register(_exit_despite_threads, codes)
    codes.append(run(sys.argv[1:]))
    gc.freeze()
    sys.exit(codes[0])


def _exit_despite_threads(codes: list[int]) -> None:
    """Skip OpenSSL's clean-up while a thread is still busy. A call that doctor gave up on would crash in it."""
    threading = sys.modules.get("threading")
    if codes and threading and threading.active_count() > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(codes[0])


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
        # click lists the choices of a missing argument on lines of their own.
        message = error.format_message().replace("\n\t", " ")
        print_error(_redact_arguments(message, arguments), f"See `{path} --help`.", as_json)
        return 2
    except (click.Abort, KeyboardInterrupt):
        print_error("Interrupted.", "", as_json)
        return 130
    except Failure as failure:
        print_error(failure.message, failure.remedy, as_json)
        return failure.exit_code
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        unforeseen = _to_failure(error)
        print_error(unforeseen.message, unforeseen.remedy, as_json)
        return 1


def _to_failure(error: Exception) -> Failure:
    import traceback

    from portside.files import explain_os_error

    if isinstance(error, FileNotFoundError) and not error.filename and not _has_working_folder():
        return Failure("The current folder no longer exists.", "Change to another, then try again.")
    if isinstance(error, OSError):
        return explain_os_error(error)
    if isinstance(error, MemoryError):
        return Failure("Portside ran out of memory.", "Free some, then try again.")
    # Not the error's own words, which may quote a secret.
    place = traceback.extract_tb(error.__traceback__)[-1]
    return Failure(
        f"{BUG}: {type(error).__name__} in {place.name}, line {place.lineno} of {place.filename}.",
        "Please report it. `portside doctor` shows how things stand.",
    )


def _has_working_folder() -> bool:
    from pathlib import Path

    try:
        return bool(Path.cwd())
    except FileNotFoundError:
        return False


def _redact_arguments(message: str, arguments: list[str]) -> str:
    """click quotes a stray argument, and a long one may be a token that was put on the command line."""
    for argument in arguments:
        value = argument.partition("=")[2] if argument.startswith("-") else argument
        if len(value) >= 20:
            message = message.replace(value, "...")
    return message
