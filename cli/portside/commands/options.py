"""What many commands share."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from portside.commands import completion
from portside.commands.output import echo, emit, wrapped

if TYPE_CHECKING:
    from portside.flows.context import Context
    from portside.supervisor.site import Site

Command = TypeVar("Command", bound=Callable[..., Any])
# For completion alone. Whoever opens the file says what is wrong with it.
_FILE = click.Path(readable=False)


def site() -> "Site":
    from portside.supervisor.site import Site

    return Site.here()


def _noted(context: click.Context, parameter: click.Parameter, value: object) -> None:
    context.meta[f"portside.{parameter.name}"] = value


def _shared(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """An option that `flow_context` reads, so that a command need not pass it on."""
    return click.option(*names, expose_value=False, callback=_noted, **settings)


def noted(name: str) -> Any:
    return click.get_current_context().meta.get(f"portside.{name}")


name_argument = click.argument("name", shell_complete=completion.sandboxes)
optional_name = click.argument("name", required=False, shell_complete=completion.sandboxes)
channel_argument = click.argument("channel", shell_complete=completion.channels)
json_option = _shared("--json", is_flag=True, help="Print one JSON document, on failure too.")
yes_option = _shared("--yes", "-y", is_flag=True, help="Agree to whatever would be asked.")
verify_option = _shared(
    "--no-verify", is_flag=True, help="Make no call to providers; record credentials as not checked."
)
background_option = click.option(
    "--background", is_flag=True, help="Print a run's id and return at once. See `portside runs` and `notify`."
)
env_file_option = _shared("--env-file", metavar="FILE", type=_FILE, help="Read variables, tokens too, from this file.")
qr_file_option = _shared("--qr-file", metavar="PNG", type=_FILE, help="Write each QR code to this file.")
gap_option = _shared(
    "--accept-unenforced-network", is_flag=True, help="Run it even if the engine lets the agent get past its proxy."
)
non_interactive_option = _shared("--non-interactive", is_flag=True, help="Ask nothing; list whatever is missing.")


def channels_option(purpose: str) -> Callable[[Command], Command]:
    return click.option(
        "--channel", "channel_ids", metavar="ID", multiple=True, shell_complete=completion.channels, help=purpose
    )


def engine_option(purpose: str) -> Callable[[Command], Command]:
    return click.option("--engine", metavar="ID", shell_complete=completion.engines, help=purpose)


def asking(command: Command) -> Command:
    """The options of a command that may need a secret."""
    for option in (json_option, yes_option, verify_option, non_interactive_option, env_file_option):
        command = option(command)
    return command


def model_options(command: Command) -> Command:
    for option in (
        click.option(
            "--context-window", metavar="TOKENS", help="The model's context window, such as 32k.  [default: auto]"
        ),
        click.option("--model-url", metavar="URL", help="The model server. Alone, it means an OpenAI-compatible one."),
        click.option("--model", metavar="ID", help="The model's id."),
        click.option(
            "--provider",
            metavar="ID",
            shell_complete=completion.providers,
            help="openai, anthropic, nvidia, openrouter, gemini, ollama or compatible.",
        ),
    ):
        command = option(command)
    return command


def flow_context() -> "Context":
    from pathlib import Path

    from portside.commands.terminal import Terminal
    from portside.flows.context import Context
    from portside.flows.given import read_env_file

    given = dict(os.environ)
    if noted("env_file"):
        # A blank line of a template is no answer, so it hides nothing that is exported.
        given |= {
            key: value for key, value in read_env_file(Path(noted("env_file"))).items() if value or key not in given
        }
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    interactive = terminal and not (noted("non_interactive") or noted("json"))
    prompter = Terminal(interactive, Path(noted("qr_file")) if noted("qr_file") else None)
    yes, accept_gap = bool(noted("yes")), bool(noted("accept_unenforced_network"))
    return Context(site(), prompter, given, verify=not noted("no_verify"), assume_yes=yes, accept_gap=accept_gap)


def conclude(name: str, message: str, *, changed: bool = True) -> None:
    """The result of a command that changes a sandbox."""
    if noted("json"):
        from portside.flows import reports

        here = site()
        sandbox = here.store.find(name)
        emit({"changed": changed, "message": message, "sandbox": sandbox and reports.summary(here, sandbox)})
    else:
        echo(wrapped(message))
