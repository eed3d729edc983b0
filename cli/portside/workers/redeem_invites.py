"""Admits the guests whose invite codes the proxy has matched, and writes the result to the sandbox's log."""

from portside import codec
from portside.commands.ui.prompter import TerminalPrompter
from portside.egress.policy import InviteMatch
from portside.errors import Failure
from portside.flows.channels.redeem import redeem
from portside.flows.core.context import Context
from portside.services import Services
from portside.supervisor.log import SandboxLog


def main(sandbox_id: str, matches: object) -> None:
    context = Context(Services.from_env(), TerminalPrompter(False, None), {})
    log = SandboxLog(context.services.store.folder(sandbox_id))
    try:
        for line in redeem(context, sandbox_id, codec.decode(list[InviteMatch], matches)):
            log.write("portside", line)
    except Failure as failure:
        log.write("portside", f"Cannot check an invite's code: {failure.message}")
        raise
