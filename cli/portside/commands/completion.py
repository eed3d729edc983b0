"""`portside completion`, and the completers. They run at each press of Tab, so they import very little."""

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and names in SHELL.

    For bash, add this to ~/.bashrc: eval "$(portside completion bash)"
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "portside", "_PORTSIDE_COMPLETE").source())


def complete_sandbox(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    from portside import paths
    from portside.errors import Failure
    from portside.store import complete_names

    try:
        return complete_names(paths.state_home(), typed)
    except (Failure, OSError):
        return []


def complete_channel(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    from portside.channels import list_ids

    return [key for key in list_ids() if key.startswith(typed)]


def complete_engine(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    from portside.engines import IDS

    return [key for key in IDS if key.startswith(typed)]


def complete_provider(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    from portside.models import PROVIDERS

    return [key for key in PROVIDERS if key.startswith(typed)]
