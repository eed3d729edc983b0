"""`portside config`."""

import click

from portside.commands import options
from portside.commands.options import build_context, get_option, print_result


@click.group()
def config() -> None:
    """Change the agent's own settings."""


@config.command()
@options.name_argument
@click.option("--discard", is_flag=True, help="Discard an edit that was not applied, instead of editing.")
@options.json_option
def edit(name: str, discard: bool) -> None:
    """Edit your overrides of the agent's config, and apply them.

    They open in $VISUAL or $EDITOR. The agent's own validator checks the edit first. A refused edit changes nothing,
    and is kept for another try.
    """
    from portside.commands.ui import editor
    from portside.flows.configure import overrides

    context = build_context()
    if discard:
        dropped = overrides.discard(context, name)
        print_result(name, "The edit is dropped." if dropped else "No edit was kept.", changed=dropped)
        return
    context.services.store.get(name)
    argv = editor.find_command()
    message, changed = overrides.edit(context, name, lambda path: editor.run(argv, path, to_stderr=get_option("json")))
    print_result(name, message, changed=changed)
