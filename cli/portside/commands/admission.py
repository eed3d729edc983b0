"""The process in which a supervisor has guests admitted: `SANDBOX_ID`, with the proxy's catches on stdin."""

import json
import sys

from portside.commands.output import echo
from portside.commands.terminal import Terminal
from portside.egress.policy import Catch
from portside.errors import Failure
from portside.flows.context import Context
from portside.flows.invites_admit import settle
from portside.supervisor.site import Site


def main() -> int:
    catches = [Catch(**fields) for fields in json.load(sys.stdin)]
    try:
        # Printed last, since the supervisor that reads it may have gone.
        lines = list(settle(Context(Site.here(), Terminal(False, None), {}), sys.argv[1], catches))
    except Failure as failure:
        echo(f"Cannot check an invite's code: {failure.message}")
        return failure.exit_code
    for line in lines:
        echo(line)
    return 0


if __name__ == "__main__":
    sys.exit(main())
