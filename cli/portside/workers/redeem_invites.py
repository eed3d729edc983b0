"""The process in which a supervisor has guests admitted: `SANDBOX_ID`, with the proxy's catches on stdin."""

import json
import sys

from portside import codec
from portside.commands.ui.output import echo
from portside.commands.ui.prompter import TerminalPrompter
from portside.egress.policy import InviteMatch
from portside.errors import Failure
from portside.flows.channels.redeem import redeem
from portside.flows.core.context import Context
from portside.services import Services


def main() -> int:
    catches = codec.decode(list[InviteMatch], json.load(sys.stdin))
    try:
        # Printed last, since the supervisor that reads it may have gone.
        lines = list(redeem(Context(Services.from_env(), TerminalPrompter(False, None), {}), sys.argv[1], catches))
    except Failure as failure:
        echo(f"Cannot check an invite's code: {failure.message}")
        return failure.exit_code
    for line in lines:
        echo(line)
    return 0


if __name__ == "__main__":
    sys.exit(main())
