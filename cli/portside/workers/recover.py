"""Finishes or undoes a change whose command was killed, as `portside start --unless-stopped` does."""

from portside.commands.ui.prompter import TerminalPrompter
from portside.flows.core.context import Context
from portside.flows.deploy import lifecycle
from portside.services import Services


def main(name: str) -> None:
    context = Context(Services.from_env(), TerminalPrompter(False, None), {}, verify=False)
    lifecycle.start(context, name, unless_stopped=True)
