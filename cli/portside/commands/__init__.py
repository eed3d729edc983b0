"""The command line. A command parses its arguments, calls a flow, and prints the result.

Each command imports its flow only when it runs, so that help and completion load nothing but click.
"""

import atexit
import gc
import os
import sys
from importlib import import_module

import click

from portside import __version__, debug
from portside.commands.ui import stdio
from portside.commands.ui.output import print_error
from portside.errors import Failure

BUG = "Portside has a bug"
# Every command, under its heading in --help.
_TASKS = {
    "Create or delete a sandbox": ("onboard", "destroy"),
    "Start and stop it": ("start", "stop", "restart", "autostart", "serve"),
    "See how it is doing": ("list", "status", "logs", "activity", "usage", "runs"),
    "Find and fix a problem": ("doctor",),
    "Talk to it": ("chat", "channels", "groups", "notify"),
    "Configure the agent": ("model", "config", "browser", "packages", "mcp", "dashboard"),
    "Control what it can reach": ("network", "secrets", "share", "budget", "limits"),
    "Work inside the sandbox": ("exec", "cp"),
    "Upgrade the agent": ("agents", "rebuild", "rollback"),
    "Back up, restore or leave": ("backup", "restore", "eject", "uninstall"),
    "Script and deploy": ("describe", "apply", "plan", "manifests", "completion"),
}
# A command is in the module of its own name, unless it is listed here.
_MODULE_OF = dict.fromkeys(("start", "stop", "restart", "autostart", "serve", "destroy"), "lifecycle")
_MODULE_OF |= {"restore": "backup", "rollback": "rebuild"}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name for names in _TASKS.values() for name in names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        # A mistyped name loads every command, since click suggests only those that are loaded.
        for name in [cmd_name] if cmd_name in names else names:
            members = vars(import_module(f"{__name__}.{_MODULE_OF.get(name, name)}")).values()
            self.add_command(next(item for item in members if isinstance(item, click.Command) and item.name == name))
        return super().get_command(ctx, cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(task, ", ".join(names)) for task, names in _TASKS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="portside", message="%(prog)s %(version)s")
@click.option("--verbose", is_flag=True, expose_value=False, help="Print each step on stderr. Works with any command.")
def cli() -> None:
    """Run a chat agent in a sandbox, and talk to it from your messaging apps.

    Start with `portside onboard`. For help: `portside COMMAND --help`.
    """


def main() -> None:
    stdio.install()
    # Most of a short command is imports, which make no garbage. Collecting less often saves a tenth.
    gc.set_threshold(100_000)
    codes: list[int] = []
    # This handler is registered first, so it runs last.
    atexit.register(_exit_despite_threads, codes)
    codes.append(run(sys.argv[1:]))
    gc.freeze()
    sys.exit(codes[0])


def _exit_despite_threads(codes: list[int]) -> None:
    """Skip OpenSSL's clean-up while a thread is busy, since it would crash a call that doctor abandoned."""
    threading = sys.modules.get("threading")
    if codes and threading and threading.active_count() > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(codes[0])


def run(arguments: list[str]) -> int:
    """Run a command and return its exit code. --verbose is taken out here, so that it may stand anywhere."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    words = [index for index, word in enumerate(arguments) if not word.startswith("-")]
    # Whatever follows `exec NAME PROGRAM` belongs to that program.
    if len(words) > 2 and arguments[words[0]] == "exec":
        end = min(end, words[2])
    ours = [word for word in arguments[:end] if word != "--verbose"]
    with debug.recording(to_stderr=len(ours) < end):
        code = _invoke(ours + arguments[end:], as_json="--json" in ours)
        debug.log(f"Exit code {code}")
        return code


def _invoke(arguments: list[str], *, as_json: bool) -> int:
    """Call the command. This is the only place that turns a failure into a message and an exit code."""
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
    except (click.Abort, KeyboardInterrupt) as error:
        debug.log_error(error)
        print_error("Interrupted.", "", as_json)
        return 130
    except Exception as error:
        if sys.flags.dev_mode and not isinstance(error, Failure):
            raise
        debug.log_error(error)
        failure = error if isinstance(error, Failure) else _to_failure(error)
        print_error(failure.message, failure.remedy, as_json)
        return failure.exit_code


def _to_failure(error: Exception) -> Failure:
    import traceback

    from portside.files import explain_os_error

    try:
        if isinstance(error, FileNotFoundError) and not error.filename:
            os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        return Failure("The current folder no longer exists.", "Change to another, then try again.")
    if isinstance(error, OSError):
        return explain_os_error(error)
    if isinstance(error, MemoryError):
        return Failure("Portside ran out of memory.", "Free some, then try again.")
    # The error's own text is left out, since it may quote a secret.
    frame, log = traceback.extract_tb(error.__traceback__)[-1], debug.write_file()
    evidence = f"the debug log, {log}" if log else "what the command prints with --verbose"
    summary = f"{BUG}: {type(error).__name__} in {frame.name}."
    remedy = f"Please report it, with {evidence}. `portside doctor` checks your sandboxes."
    return Failure(summary, remedy, detail=f"At line {frame.lineno} of {frame.filename}.")


def _redact_arguments(message: str, arguments: list[str]) -> str:
    """Remove long arguments from click's message, since a stray one may be a token."""
    for argument in arguments:
        value = argument.partition("=")[2] if argument.startswith("-") else argument
        if len(value) >= (12 if any(map(str.isdigit, value)) else 20):
            message = message.replace(value, "...")
    return message
