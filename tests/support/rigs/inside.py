"""The first process in a rig's namespaces: it starts the engine, then runs the command."""

import os
import signal
import socketserver
import subprocess
import sys
import threading
import traceback
from contextlib import ExitStack
from pathlib import Path

from tests.support.rigs import CONTROL, DATA, TRUSTED, mounts, way_out
from tests.support.rigs.rig import ADDRESS, CACHE, ROOT, Rig, RigError, module_of


def shell_code(code):
    return code if code >= 0 else 128 - code


def reap_orphans():
    """Returns in a child. The parent stays behind as init, and exits when that child does."""
    if child := os.fork():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        while (ended := os.wait())[0] != child:
            pass
        os._exit(shell_code(os.waitstatus_to_exitcode(ended[1])))


def take_requests(rig, module):
    """The other end of `reboot` and `unreachable`, which the tests' user may lack the right to do."""
    one_at_a_time = threading.Lock()

    class Request(socketserver.StreamRequestHandler):
        def handle(self):
            event = self.rfile.readline()
            try:
                with one_at_a_time, ExitStack() as stack:
                    if event == b"reboot\n":
                        module.reboot(rig)
                    elif event == b"unreachable\n":
                        stack.enter_context(module.unreachable(rig))
                    else:
                        raise RigError(f"No such request: {event}")
                    self.wfile.write(b"begun\n")
                    self.rfile.read()
                self.wfile.write(b"over\n")
            except Exception:
                self.wfile.write(traceback.format_exc().encode())

    way_out.serve(socketserver.ThreadingUnixStreamServer(str(CONTROL), Request))
    CONTROL.chmod(0o666)


def main(engine, data, base, *command):
    reap_orphans()
    module = module_of(engine)
    trusted = Path(os.environ.get("SSL_CERT_FILE") or "/etc/ssl/certs/ca-certificates.crt").read_bytes()
    mounts.make_private(Path(data), {ROOT, CACHE, Path(sys.prefix), Path(sys.base_prefix)})
    # A copy, since Portside takes the system's own bundle to mean that builds need nothing more.
    TRUSTED.write_bytes(trusted)
    rig = Rig(engine, base)
    rig.run("ip", "link", "set", "lo", "up")
    rig.run("ip", "link", "add", "rig0", "type", "bridge")
    rig.run("ip", "address", "add", f"{ADDRESS}/32", "dev", "rig0")
    rig.run("ip", "link", "set", "rig0", "up")
    rig.environment["PORTSIDE_TEST_WAY_OUT"] = way_out.open_inside(DATA / "way-out.sock")
    module.start(rig)
    take_requests(rig, module)
    process = subprocess.Popen([*rig.as_user, *command], env=rig.environment, cwd=ROOT)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return shell_code(process.wait())


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except (RigError, FileNotFoundError) as error:
        sys.exit(f"The rig did not start: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
