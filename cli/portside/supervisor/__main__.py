"""The supervisor's own process, which loads nothing of the command line: `SANDBOX_ID [--standby | --cued]`."""

import contextlib
import os
import signal
import sys
from importlib import import_module

from portside.errors import Failure
from portside.files import explain_os_error
from portside.services import Services
from portside.supervisor.daemon.loop import Supervisor


def echo(line: str) -> None:
    with contextlib.suppress(OSError, UnicodeError):
        print(line, flush=True)


def serve(sandbox_id: str, standby: bool) -> int:
    services = Services.from_env()
    services.store.secrets.enable_cache()
    received = [0]
    sandbox = services.store.find_by_id(sandbox_id)
    if sandbox is None:
        return 0
    # Under a service manager it waits its turn, so turning autostart on restarts nothing.
    with services.store.serve_lock(sandbox_id, -1 if standby else 3) as alone:
        if not alone:
            raise Failure(f"{sandbox.name} is already being served.", f"`portside stop {sandbox.name}` stops it.")
        supervisor = Supervisor(services, sandbox, echo)

        def end(number: int, _: object) -> None:
            received.append(number)
            supervisor.exiting = True
            # A logout or a shutdown leaves a container running. Ctrl-C at `portside serve` does not.
            if number == signal.SIGINT:
                supervisor.stop()

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, end)
        supervisor.run()
    return 130 if signal.SIGINT in received else 0


def wait_for_cue() -> bool:
    """Load what takes longest, then wait for a byte. A command that ends without sending one has no need of us."""
    for module in ("supervisor.daemon.process_runner", "egress.certificates"):
        import_module(f"portside.{module}")
    return bool(os.read(0, 1))


if __name__ == "__main__":
    os.umask(0o077)
    try:
        if "--cued" in sys.argv and not wait_for_cue():
            sys.exit(0)
        sys.exit(serve(sys.argv[1], "--standby" in sys.argv))
    except Failure as failure:
        sys.exit(failure.text)
    except OSError as error:
        sys.exit(explain_os_error(error).text)
    except KeyboardInterrupt:
        sys.exit(130)
