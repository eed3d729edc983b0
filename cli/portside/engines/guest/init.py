"""The first program in a sandbox. It runs the agent, relays the proxy's port, and answers the door.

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
    def attend(connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, EOFError):
            handle(connection)

    def accept() -> None:
        while True:
            try:
                threading.Thread(target=attend, args=[listener.accept()[0]], daemon=True).start()
            except (OSError, RuntimeError):
                # Out of descriptors or threads for now.
                threading.Event().wait(0.1)

    threading.Thread(target=accept, daemon=True).start()


def splice(client: socket.socket, server: socket.socket) -> None:
    def pump(source: socket.socket, target: socket.socket, ending: int) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(CHUNK):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(ending)

    outward = threading.Thread(target=pump, args=[client, server, socket.SHUT_WR], daemon=True)
    outward.start()
    pump(server, client, socket.SHUT_RDWR)
    outward.join()


def relay(client: socket.socket, proxy_socket: str) -> None:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with socket.socket(socket.AF_UNIX) as proxy:
        proxy.connect(proxy_socket)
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
    order = json.loads(sys.stdin.buffer.readline())
    environment = order["environment"]
    chdir_home(environment["HOME"])
    door = socket.socket(fileno=order["door"])
    serve(socket.create_server(("127.0.0.1", order["proxyPort"])), lambda client: relay(client, order["proxySocket"]))
    serve(door, lambda connection: handle_request(connection, environment))
    try:
        agent = subprocess.Popen(order["command"], env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        sys.exit(f"cannot start {order['command'][0]}: {error.strerror}")

    def stop_when_told() -> None:
        while os.read(0, 1):
            pass
        agent.terminate()

    threading.Thread(target=stop_when_told, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: agent.terminate())
    os._exit(to_exit_code(agent.wait()))


if __name__ == "__main__":
    main()
