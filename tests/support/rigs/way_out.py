"""The one way out of a rig: an HTTP proxy to the package registries, on a unix socket and a loopback port inside."""

import socket
import socketserver
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

HOSTS = {"pypi.org", "files.pythonhosted.org", "registry.npmjs.org", "deb.debian.org", "security.debian.org"}
TUNNELS = {f"{host}:443": host for host in HOSTS}


def serve(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def open_outside(path):
    return serve(socketserver.ThreadingUnixStreamServer(str(path), _Proxy))


def open_inside(path):
    """Returns the proxy's URL."""

    def relay(client, *_):
        with socket.socket(socket.AF_UNIX) as outside:
            outside.connect(str(path))
            _join(client, outside)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay)
    # npm opens many connections at once.
    server.socket.listen(256)
    return f"http://127.0.0.1:{serve(server).server_address[1]}"


class _Proxy(BaseHTTPRequestHandler):
    # Unbuffered, so that nothing after the headers is lost to the tunnel.
    rbufsize = 0

    def do_CONNECT(self):
        if upstream := self._dial(TUNNELS.get(self.path), 443):
            with upstream:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                _join(self.connection, upstream)

    def do_GET(self):
        """apt speaks plain HTTP."""
        url = urlsplit(self.path)
        if upstream := self._dial(url.netloc if url.scheme == "http" else None, 80):
            with upstream:
                target = url._replace(scheme="", netloc="").geturl() or "/"
                upstream.sendall(f"GET {target} HTTP/1.1\r\nHost: {url.netloc}\r\nConnection: close\r\n\r\n".encode())
                _pour(upstream, self.connection)

    def _dial(self, host, port):
        if host not in HOSTS:
            return self.send_error(403, "A rig reaches only PyPI, npm and Debian")
        try:
            return socket.create_connection((host, port))
        except OSError as error:
            return self.send_error(502, explain=str(error))

    def log_message(self, *_):
        pass


def _join(one, other):
    back = threading.Thread(target=_pour, args=(other, one), daemon=True)
    back.start()
    _pour(one, other)
    back.join()


def _pour(source, sink):
    with suppress(OSError):
        while chunk := source.recv(1 << 18):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
