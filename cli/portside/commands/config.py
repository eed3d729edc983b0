"""`portside config`."""

import click

from portside.commands import options
from portside.commands.options import conclude, flow_context, noted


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
    from portside.commands import editor
    from portside.flows import overrides

    context = flow_context()
    if discard:
        dropped = overrides.discard(context, name)
        conclude(name, "The edit is dropped." if dropped else "No edit was kept.", changed=dropped)
        return
    context.site.store.get(name)
    words = editor.command()
    message, changed = overrides.edit(context, name, lambda path: editor.run(words, path, spare_stdout=noted("json")))
    conclude(name, message, changed=changed)


COMMANDS = (config,)
