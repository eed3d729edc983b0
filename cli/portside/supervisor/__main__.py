"""The supervisor's process, which imports none of the commands: `SANDBOX_ID [--standby | --cued | --handover FD]`.

--standby waits for the running supervisor to end, so that turning autostart on restarts nothing.
--cued does the slow imports, then waits for a byte on stdin. If stdin closes first, it exits.
--handover names the change lock that the code from before an upgrade took. It keeps commands out until we listen.
"""

import contextlib
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

from portside.errors import Failure
from portside.files import explain_os_error
from portside.net.preload import preload_aiohttp
from portside.services import Services
from portside.spawn import build_command
from portside.supervisor.daemon.loop import Supervisor
from portside.supervisor.daemon.upgrades import scan_installation


def echo(line: str) -> None:
    with contextlib.suppress(OSError, UnicodeError):
        print(line, flush=True)


def exec_new_code(*arguments: str) -> NoReturn:
    """Run the installed Portside in this process, so that a service manager or a terminal sees no exit."""
    os.execv(sys.executable, build_command("supervisor", *arguments))


def serve(sandbox_id: str, *flags: str) -> int:
    loaded = scan_installation()
    if "--cued" in flags:
        preload_aiohttp()
        for module in ("supervisor.daemon.process_runner", "egress.certificates", "engines.bubblewrap.engine"):
            import_module(f"portside.{module}")
        if not os.read(0, 1):
            return 0
    services = Services.from_env()
    services.store.secrets.enable_cache()
    sandbox = services.store.find_by_id(sandbox_id)
    if sandbox is None:
        return 0
    with services.store.serve_lock(sandbox_id, -1 if "--standby" in flags else 3) as alone:
        if not alone:
            raise Failure(f"{sandbox.name} is already being served.", f"`portside stop {sandbox.name}` stops it.")
        if scan_installation() != loaded:
            # Portside was upgraded while this process waited.
            exec_new_code(sandbox_id, *(flag for flag in flags if flag != "--cued"))
        supervisor = Supervisor(services, sandbox, echo)

        def end(number: int, _: object) -> None:
            supervisor.handover_requested, supervisor.exiting = False, True
            # A logout or a shutdown leaves a container running. Ctrl-C at `portside serve` does not.
            supervisor.interrupted |= number == signal.SIGINT

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, end)
        change_lock = supervisor.run(int(flags[1]) if "--handover" in flags else None)
        if change_lock is not None and not supervisor.exiting:
            os.set_inheritable(change_lock, True)
            exec_new_code(sandbox_id, "--handover", str(change_lock))
        if supervisor.handover_requested:
            # The command that asked holds the change lock.
            exec_new_code(sandbox_id)
    return 130 if supervisor.interrupted else 0


if __name__ == "__main__":
    os.umask(0o077)
    try:
        sys.exit(serve(*sys.argv[1:]))
    except Failure as failure:
        sys.exit(failure.text)
    except OSError as error:
        sys.exit(explain_os_error(error).text)
    except KeyboardInterrupt:
        sys.exit(130)
