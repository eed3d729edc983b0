"""`portside config`."""

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, print_result


@click.group()
def config() -> None:
    """Change the agent's own settings."""


@config.command()
@options.name_argument
@click.option("--discard", is_flag=True, help="Drop an edit that was not applied, and open nothing.")
@options.json_option
def edit(name: str, discard: bool) -> None:
    """Edit the overrides in $VISUAL or $EDITOR, and apply them.

    The agent's own validator checks them first. An edit that it refuses changes nothing, and is kept for another try.
    """
    from portside.commands.ui import editor
    from portside.flows.configure import overrides

    context = build_context()
    if discard:
        dropped = overrides.discard(context, name)
        print_result(name, "The edit is dropped." if dropped else "No edit was kept.", changed=dropped)
        return
    context.services.store.get(name)
    words = editor.find_command()
    message, changed = overrides.edit(context, name, lambda path: editor.run(words, path, to_stderr=get_option("json")))
    print_result(name, message, changed=changed)


COMMANDS = (config,)
