"""Process 1 of an agent's container. It runs the agent as its order says, and relays the proxy's port.

ORDER SOCKET ADDRESS_VARIABLE PASS_VARIABLE
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from .exec_server import to_exit_code
from .furnish import write_atomic
from .init import serve, splice
from .safe_fs import chdir_home, closing_fd, ensure_folder, remove, remove_path

_CONFIG_TIMEOUT = 120
# After a reboot, an engine starts its containers in any order.
_PROXY_TIMEOUT = 15
_CONNECT_TIMEOUT = 5


def connect_proxy(path: str, address: str, proxy_pass: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    proxy = (
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT)
        if address
        else socket.socket(socket.AF_UNIX)
    )
    try:
        if address:
            proxy.settimeout(None)
            proxy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # A pod that vanishes closes nothing, and a long poll would wait on it for ever.
            proxy.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            proxy.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
            proxy.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
            proxy.sendall(proxy_pass.encode() + b"\n")
        else:
            proxy.connect(path)
    except OSError:
        proxy.close()
        raise
    return proxy


def retry(timeout: float, attempt: Callable[[], object]) -> bool:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            attempt()
            return True
        time.sleep(0.05)
    return False


def write_home(files: Mapping[str, str]) -> None:
    """Whatever the agent left in their place gives way."""
    for name, text in files.items():
        path = Path(name)
        with closing_fd(ensure_folder(path.parent)) as parent:
            if path.is_symlink() or not (path.is_file() and os.access(path, os.R_OK)):
                remove(parent, path.name)
        write_atomic(path, text)


def reap_until(agent: int) -> int:
    """Process 1 inherits every orphan, and has to collect them."""
    while (ended := os.wait())[0] != agent:
        pass
    return to_exit_code(os.waitstatus_to_exitcode(ended[1]))


def main(config_file: str, proxy_socket: str, address_variable: str, pass_variable: str) -> None:
    stopping: list[int] = []
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    if not retry(_CONFIG_TIMEOUT, Path(config_file).stat):
        sys.exit("cannot start the agent: its settings were never written")
    order = json.loads(Path(config_file).read_bytes())
    way = proxy_socket, os.environ.get(address_variable, ""), os.environ.get(pass_variable, "").strip()

    def relay(client: socket.socket) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connect_proxy(*way) as proxy:
            splice(client, proxy)

    try:
        # A pod keeps its /tmp when a container restarts, and with it the last agent's locks.
        for leftover in Path(order["scratch"]).iterdir():
            with contextlib.suppress(OSError):
                remove_path(leftover)
        chdir_home(order["environment"]["HOME"])
        write_home(order["homeFiles"])
        serve(socket.create_server(("127.0.0.1", order["proxyPort"])), relay)
        if not retry(_PROXY_TIMEOUT, lambda: connect_proxy(*way).close()):
            print("The proxy does not answer yet. Starting the agent without it.", flush=True)
        signal.signal(signal.SIGTERM, lambda number, _: stopping.append(number))
        agent = subprocess.Popen(
            order["command"], env=order["environment"], stdin=subprocess.DEVNULL, start_new_session=True
        )
    except OSError as error:
        sys.exit(f"cannot start {order['command'][0]}: {error.strerror} ({error.filename})")

    def pass_on(*_: object) -> None:
        # Not Popen's own method, which could collect the exit code from under `wait_for`.
        with contextlib.suppress(ProcessLookupError):
            os.kill(agent.pid, signal.SIGTERM)

    signal.signal(signal.SIGTERM, pass_on)
    if stopping:
        pass_on()
    os._exit(reap_until(agent.pid))


if __name__ == "__main__":
    main(*sys.argv[1:])
