"""The first program in a bubblewrap sandbox. It runs the agent, relays the proxy's port, and serves exec requests.

One line of JSON on stdin says what to run. When stdin ends, the agent is asked to stop.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable

from .exec_server import run_request, to_exit_code
from .frames import CHUNK, CONNECT, FramedSocket
from .safe_fs import chdir_home


def serve(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    def handle_safely(connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, EOFError):
            handle(connection)

    def accept() -> None:
        while True:
            try:
                threading.Thread(target=handle_safely, args=[listener.accept()[0]], daemon=True).start()
            except (OSError, RuntimeError):
                # The process has run out of descriptors or threads, which may pass.
                threading.Event().wait(0.1)

    threading.Thread(target=accept, daemon=True).start()


def splice(client: socket.socket, server: socket.socket) -> None:
    def pump(source: socket.socket, target: socket.socket, how: int) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(CHUNK):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(how)

    outward = threading.Thread(target=pump, args=[client, server, socket.SHUT_WR], daemon=True)
    outward.start()
    pump(server, client, socket.SHUT_RDWR)
    outward.join()


def connect_proxy(path: str, address: str = "", proxy_pass: str = "") -> socket.socket:
    """Connect to the proxy at `address`, as in a cluster, or else at the socket `path`."""
    host, _, port = address.rpartition(":")
    proxy = socket.create_connection((host.strip("[]"), int(port)), 5) if address else socket.socket(socket.AF_UNIX)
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


def relay(client: socket.socket, *route: str) -> None:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connect_proxy(*route) as proxy:
        splice(client, proxy)


def handle_request(connection: socket.socket, environment: dict[str, str]) -> None:
    wire = FramedSocket(connection)
    kind, payload = wire.receive()
    if kind != CONNECT:
        run_request(wire, payload, environment)
        return
    with socket.create_connection(("127.0.0.1", int(payload))) as server:
        wire.send(CONNECT, b"")
        splice(connection, server)


def main() -> None:
    config = json.loads(sys.stdin.buffer.readline())
    environment = config["environment"]
    chdir_home(environment["HOME"])
    listener = socket.socket(fileno=config["door"])
    serve(socket.create_server(("127.0.0.1", config["proxyPort"])), lambda client: relay(client, config["proxySocket"]))
    serve(listener, lambda connection: handle_request(connection, environment))
    try:
        agent = subprocess.Popen(config["command"], env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        sys.exit(f"cannot start {config['command'][0]}: {error.strerror}")

    def stop_on_eof() -> None:
        while os.read(0, 1):
            pass
        agent.terminate()

    threading.Thread(target=stop_on_eof, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: agent.terminate())
    os._exit(to_exit_code(agent.wait()))


if __name__ == "__main__":
    main()
