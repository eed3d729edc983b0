"""What many commands share."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from portside.commands import completion
from portside.commands.ui.output import echo, print_json, wrap

if TYPE_CHECKING:
    from portside.flows.core.context import Context
    from portside.services import Services

CommandT = TypeVar("CommandT", bound=Callable[..., Any])
# For completion alone. Whoever opens the file says what is wrong with it.
_FILE = click.Path(readable=False)


def get_services() -> "Services":
    from portside.services import Services

    return Services.from_env()


def _store_option(context: click.Context, parameter: click.Parameter, value: object) -> None:
    context.meta[f"portside.{parameter.name}"] = value


def _shared_option(*names: str, **settings: Any) -> Callable[[CommandT], CommandT]:
    """An option that `flow_context` reads, so that a command need not pass it on."""
    return click.option(*names, expose_value=False, callback=_store_option, **settings)


def get_option(name: str) -> Any:
    return click.get_current_context().meta.get(f"portside.{name}")


name_argument = click.argument("name", shell_complete=completion.complete_sandbox)
optional_name_argument = click.argument("name", required=False, shell_complete=completion.complete_sandbox)
channel_argument = click.argument("channel", shell_complete=completion.complete_channel)
json_option = _shared_option("--json", is_flag=True, help="Print one JSON document, on failure too.")
yes_option = _shared_option("--yes", "-y", is_flag=True, help="Agree to whatever would be asked.")
verify_option = _shared_option(
    "--no-verify", is_flag=True, help="Make no call to providers; record credentials as not checked."
)
background_option = click.option(
    "--background", is_flag=True, help="Print a run's id and return at once. See `portside runs` and `notify`."
)
env_file_option = _shared_option(
    "--env-file", metavar="FILE", type=_FILE, help="Read variables, tokens too, from this file."
)
qr_file_option = _shared_option("--qr-file", metavar="PNG", type=_FILE, help="Write each QR code to this file.")
unenforced_option = _shared_option(
    "--accept-unenforced-network", is_flag=True, help="Run it even if the engine lets the agent get past its proxy."
)
non_interactive_option = _shared_option(
    "--non-interactive", is_flag=True, help="Ask nothing; list whatever is missing."
)


def channels_option(help_text: str) -> Callable[[CommandT], CommandT]:
    return click.option(
        "--channel",
        "channel_ids",
        metavar="ID",
        multiple=True,
        shell_complete=completion.complete_channel,
        help=help_text,
    )


def engine_option(help_text: str) -> Callable[[CommandT], CommandT]:
    return click.option("--engine", metavar="ID", shell_complete=completion.complete_engine, help=help_text)


def input_options(command: CommandT) -> CommandT:
    """The options of a command that may need a secret."""
    for option in (json_option, yes_option, verify_option, non_interactive_option, env_file_option):
        command = option(command)
    return command


def model_options(command: CommandT) -> CommandT:
    for option in (
        click.option(
            "--context-window", metavar="TOKENS", help="The model's context window, such as 32k.  [default: auto]"
        ),
        click.option("--model-url", metavar="URL", help="The model server. Alone, it means an OpenAI-compatible one."),
        click.option("--model", metavar="ID", help="The model's id."),
        click.option(
            "--provider",
            metavar="ID",
            shell_complete=completion.complete_provider,
            help="openai, anthropic, nvidia, openrouter, gemini, ollama or compatible.",
        ),
    ):
        command = option(command)
    return command


def build_context() -> "Context":
    from pathlib import Path

    from portside.commands.ui.prompter import TerminalPrompter
    from portside.flows.core.context import Context
    from portside.flows.core.inputs import read_env_file

    given = dict(os.environ)
    if get_option("env_file"):
        # A blank line of a template is no answer, so it hides nothing that is exported.
        given |= {
            key: value
            for key, value in read_env_file(Path(get_option("env_file"))).items()
            if value or key not in given
        }
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    interactive = terminal and not (get_option("non_interactive") or get_option("json"))
    prompter = TerminalPrompter(interactive, Path(get_option("qr_file")) if get_option("qr_file") else None)
    yes, accept_gap = bool(get_option("yes")), bool(get_option("accept_unenforced_network"))
    return Context(
        get_services(),
        prompter,
        given,
        verify=not get_option("no_verify"),
        assume_yes=yes,
        accept_unenforced=accept_gap,
    )


def print_result(name: str, message: str, *, changed: bool = True) -> None:
    """The result of a command that changes a sandbox."""
    if get_option("json"):
        from portside.flows import reports

        here = get_services()
        sandbox = here.store.find(name)
        print_json({"changed": changed, "message": message, "sandbox": sandbox and reports.summarise(here, sandbox)})
    else:
        echo(wrap(message))
