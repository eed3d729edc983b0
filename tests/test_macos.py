"""Nothing that runs on the host may need Linux. This reads and imitates macOS; it does not run there."""

import ast
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import mypy
import pytest

import portside
from portside import sockets

PACKAGE = Path(portside.__file__).parent
STUBS = Path(mypy.__file__).parent / "typeshed" / "stdlib"
MODULES = ("errno", "fcntl", "mmap", "os", "resource", "select", "selectors", "signal", "socket", "termios", "time")
# These run inside a sandbox or an image, or only on Linux.
ELSEWHERE = re.compile(
    r"^bwrap/|engines/bubblewrap/|engines/image/inside/|/guest/(?!copy_receive|copy_send|copy_protocol|state|frames)"
    r"|^conda/build_set"
)
# Each looks before it uses the thing, or only names it.
GUARDED = {
    "legacy/importers/hermes/state.py": {"/proc", "/sys"},
    "net/socks.py": {"socket.TCP_KEEPIDLE"},
    "engines/guest/copy_receive.py": {"/proc", "os.O_TMPFILE"},
    "launch/limits.py": {"/proc", "/sys"},
    # These name a folder inside a container.
    "engines/container/limits.py": {"/dev/shm"},
    "engines/kubernetes/manifests.py": {"/dev/shm"},
    "sockets.py": {"/proc", "socket.SO_PEERCRED"},
    "supervisor/protocol.py": {"/proc"},
    "launch/shares.py": {"/proc"},
    "flows/cleanup/processes.py": {"/proc"},
}


def declared(body, platform):
    names = set()
    for node in body:
        if isinstance(node, ast.If):
            system = SimpleNamespace(platform=platform, version_info=sys.version_info)
            holds = eval(ast.unparse(node.test), {"sys": system})
            names |= declared(node.body if holds else node.orelse, platform)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.AnnAssign):
            names.add(node.target.id)
        elif isinstance(node, ast.ImportFrom):
            names |= {each.asname for each in node.names if each.asname}
    return names


@cache
def linux_only():
    """By typeshed, which says what each platform's standard library has."""
    found = set()
    for module in MODULES:
        stub = next(path for path in (STUBS / f"{module}.pyi", STUBS / module / "__init__.pyi") if path.exists())
        body = ast.parse(stub.read_text()).body
        found |= {f"{module}.{name}" for name in declared(body, "linux") - declared(body, "darwin")}
    return found


def needs_of(source):
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            found |= {f"{node.value.id}.{node.attr}"} & linux_only()
        elif isinstance(node, ast.ImportFrom):
            found |= {f"{node.module}.{each.name}" for each in node.names} & linux_only()
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            found |= set(re.findall(r"^(/proc|/sys|/dev/shm)\b", node.value))
        elif (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and node.func.attr in ("bind", "connect")
            and any(re.match(r"""[bf]?['"]\\x00""", ast.unparse(each)) for each in node.args)
        ):
            found.add("an abstract socket")
    return found


def host_side():
    paths = (path.relative_to(PACKAGE).as_posix() for path in sorted(PACKAGE.rglob("*.py")))
    return [path for path in paths if not ELSEWHERE.search(path)]


@pytest.mark.parametrize(
    ("source", "need"),
    [
        ("os.open(path, os.O_PATH)", "os.O_PATH"),
        ("from os import pidfd_open", "os.pidfd_open"),
        ("peer.getsockopt(1, socket.SO_PEERCRED)", "socket.SO_PEERCRED"),
        ("Path(f'/proc/{pid}/stat')", "/proc"),
        ("listener.bind('\\0name')", "an abstract socket"),
    ],
    ids=["flag", "import", "option", "path", "abstract"],
)
def test_the_search_finds_each_kind(source, need):
    assert needs_of(source) == {need}


def test_host_side_code_needs_nothing_of_linux():
    found = {path: needs for path in host_side() if (needs := needs_of((PACKAGE / path).read_text()))}
    assert found == GUARDED


def test_it_imports_without_what_only_linux_has():
    modules = [
        "portside." + path.removesuffix(".py").replace("/", ".").removesuffix(".__init__").removesuffix("__init__")
        for path in host_side()
        if not path.endswith("__main__.py")
    ]
    # Its engine is opened to say why it does not work. Libraries are loaded first, since they know this is Linux.
    script = f"""
import importlib, sys
import aiohttp, asyncio, ssl, subprocess, multiprocessing.connection
for name in {sorted(linux_only())!r}:
    module, _, attribute = name.partition(".")
    vars(importlib.import_module(module)).pop(attribute, None)
for name in {[*modules, "portside.engines.bubblewrap"]!r}:
    importlib.import_module(name.rstrip("."))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_a_long_socket_path_works_with_no_proc(tmp_path, monkeypatch):
    is_dir = Path.is_dir
    monkeypatch.setattr(Path, "is_dir", lambda path: not str(path).startswith("/proc") and is_dir(path))
    folder = tmp_path / "Application Support" / ("long" * 30)
    folder.mkdir(parents=True)
    with sockets.listen(folder / "control.sock") as listener, sockets.connect(folder / "control.sock", 5) as client:
        assert not listener.getsockname().startswith("/proc")
        client.sendall(b"hello")
        with listener.accept()[0] as server:
            assert server.recv(5) == b"hello"
