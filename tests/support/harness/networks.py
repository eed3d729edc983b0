"""Addresses, names and a SOCKS server, for a test that `run_apart` has given namespaces of its own."""

import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from tests.support.standins.service import wait_for
from tests.support.standins.webhooks import free_port

SOCKS_USER, SOCKS_PASSWORD = "ada", "socks-p@ss/7f3a9c"


def add_addresses(*addresses):
    for address in addresses:
        subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)


def write_hosts(path, names):
    """`names` has the list of each name's addresses."""
    lines = [f"{address} {name}\n" for name, addresses in names.items() for address in addresses]
    Path(path).write_text("".join(["127.0.0.1 localhost\n", *lines]))
    return path


def use_names(folder, names):
    subprocess.run(["mount", "--bind", write_hosts(Path(folder, "hosts"), names), "/etc/hosts"], check=True)


@contextmanager
def socks_server(folder, names):
    """Run microsocks, and yield its login and address. Only it knows these names, so nothing gets there without it."""
    port, hosts = free_port(), write_hosts(Path(folder, "socks-hosts"), names)
    script = 'mount --bind "$0" /etc/hosts && exec microsocks -i 127.0.0.1 -p "$PORT" -u "$USER" -P "$PASSWORD"'
    variables = {"PATH": "/usr/bin:/bin", "PORT": str(port), "USER": SOCKS_USER, "PASSWORD": SOCKS_PASSWORD}
    server = subprocess.Popen(["unshare", "--mount", "sh", "-c", script, hosts], env=variables)

    def listens():
        with socket.socket() as trial:
            return trial.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listens, what="microsocks to listen")
        yield f"{SOCKS_USER}:{quote(SOCKS_PASSWORD, safe='')}@127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()
