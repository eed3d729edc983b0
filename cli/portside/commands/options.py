"""The options, arguments and helpers that several commands share."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from portside import debug
from portside.commands import completion
from portside.commands.ui.output import print_json, print_text

if TYPE_CHECKING:
    from portside.domain.sandbox import Sandbox
    from portside.flows.core.context import Context
    from portside.services import Services

CommandT = TypeVar("CommandT", bound=Callable[..., Any])
# This type only gives completion. The code that opens the path reports what is wrong with it.
PATH = click.Path(readable=False)


def get_services() -> "Services":
    from portside.services import Services

    return Services.from_env()


def load_sandbox(name: str) -> tuple["Services", "Sandbox"]:
    services = get_services()
    return services, services.store.get(name)


def _store_option(context: click.Context, parameter: click.Parameter, value: object) -> None:
    context.meta[f"portside.{parameter.name}"] = value


def _shared_option(*names: str, **settings: Any) -> Callable[[CommandT], CommandT]:
    """Declare an option that is read with `get_option`, so that a command need not pass it on."""
    return click.option(*names, expose_value=False, callback=_store_option, **settings)


def get_option(name: str) -> Any:
    return click.get_current_context().meta.get(f"portside.{name}")


name_argument = click.argument("name", shell_complete=completion.complete_sandbox)
optional_name_argument = click.argument("name", required=False, shell_complete=completion.complete_sandbox)
json_option = _shared_option("--json", is_flag=True, help="Print the result, or the error, as JSON.")
yes_option = _shared_option("--yes", "-y", is_flag=True, help="Answer yes to every confirmation.")
verify_option = _shared_option("--no-verify", is_flag=True, help="Do not check tokens and keys with their providers.")
background_option = click.option("--background", is_flag=True, help="Return at once, with an id for `portside runs`.")
env_file_option = _shared_option("--env-file", metavar="FILE", type=PATH, help="Read variables and tokens from FILE.")
qr_file_option = _shared_option("--qr-file", metavar="PNG", type=PATH, help="Write each QR code to this file.")
unenforced_option = _shared_option(
    "--accept-unenforced-network", is_flag=True, help="Run it even if the engine lets the agent bypass its proxy."
)
non_interactive_option = _shared_option("--non-interactive", is_flag=True, help="Never prompt; list missing input.")


def name_and_channel_arguments(command: CommandT) -> CommandT:
    return name_argument(click.argument("channel", shell_complete=completion.complete_channel)(command))


def channels_option(text: str) -> Callable[[CommandT], CommandT]:
    complete = completion.complete_channel
    return click.option("--channel", "channel_ids", metavar="ID", multiple=True, shell_complete=complete, help=text)


def engine_option(help_text: str) -> Callable[[CommandT], CommandT]:
    return click.option("--engine", metavar="ID", shell_complete=completion.complete_engine, help=help_text)


def input_options(command: CommandT) -> CommandT:
    """Add the options of a command that may need a secret."""
    for option in (json_option, yes_option, verify_option, non_interactive_option, env_file_option):
        command = option(command)
    return command


def model_options(command: CommandT) -> CommandT:
    providers = "openai, anthropic, gemini, openrouter, deepseek, ollama, compatible and more. Tab lists all."
    for option in (
        click.option("--context-window", metavar="TOKENS", help="The context window, such as 32k.  [default: auto]"),
        click.option("--model-url", metavar="URL", help="The model server. Alone, it implies --provider compatible."),
        click.option("--model", metavar="ID", help="The model's id."),
        click.option("--provider", metavar="ID", shell_complete=completion.complete_provider, help=providers),
    ):
        command = option(command)
    return command


def build_context() -> "Context":
    from pathlib import Path

    from portside.commands.ui.prompter import TerminalPrompter
    from portside.flows.core.context import Context

    debug.log(f"Command: {click.get_current_context().command_path}")
    env = dict(os.environ)
    if env_file := get_option("env_file"):
        from portside.flows.core.inputs import read_env_file

        # A value that is left blank in a template does not hide an exported one.
        env |= {key: value for key, value in read_env_file(Path(env_file)).items() if value or key not in env}
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    interactive = terminal and not (get_option("non_interactive") or get_option("json"))
    prompter = TerminalPrompter(interactive, Path(get_option("qr_file")) if get_option("qr_file") else None)
    verify, yes = not get_option("no_verify"), bool(get_option("yes"))
    unenforced = bool(get_option("accept_unenforced_network"))
    return Context(get_services(), prompter, env, verify=verify, assume_yes=yes, accept_unenforced=unenforced)


def print_document(document: object, text: str) -> None:
    """Print the document under --json, and otherwise the text."""
    if get_option("json"):
        print_json(document)
    else:
        print_text(text)


def print_result(name: str, message: str, *, changed: bool = True) -> None:
    """Print the result of a command that changes a sandbox."""
    if get_option("json"):
        from portside.flows import reports
        from portside.supervisor.client.observe import get_state

        services = get_services()
        sandbox = services.store.find(name)
        summary = sandbox and reports.summarise(services, sandbox, *get_state(services, sandbox))
        print_json({"changed": changed, "message": message, "sandbox": summary})
    else:
        print_text(message)
