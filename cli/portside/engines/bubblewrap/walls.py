"""What a sandbox can see: bubblewrap's command line."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path

from portside.engines import guest
from portside.engines.bubblewrap import host
from portside.engines.layout import GUEST_PYTHON, LIBRARY, UID
from portside.spec import CA_BUNDLE, HOME, PYTHON_FOLDER, SETTINGS

_USER = str(UID)
_TOP_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# What programs need of /etc. The rest of it describes the host.
_HOST_SETTINGS = (
    "alternatives",
    "fonts",
    "ld.so.cache",
    "localtime",
    "mime.types",
    "os-release",
    "protocols",
    "services",
    "ssl/openssl.cnf",
    "terminfo",
)
OWN_SETTINGS = {
    "passwd": f"agent:x:{_USER}:{_USER}:agent:{HOME}:/bin/bash\nnobody:x:65534:65534::/nonexistent:/bin/false\n",
    "group": f"agent:x:{_USER}:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}
_LARGEST_TMP = 4 << 30
GUEST_VARIABLES = {"HOME": HOME, "LANG": "C.UTF-8", "LD_LIBRARY_PATH": f"{PYTHON_FOLDER}/{sys.platlibdir}"}


def walls(hidden: Iterable[Path], home: Path | None) -> list[str]:
    """The host's programs, a private home, and nothing else. Without `home`, an empty one."""
    arguments = [host.program(), "--unshare-all", "--unshare-user", "--uid", _USER, "--gid", _USER]
    arguments += ["--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", "sandbox"]
    if host.supports("--disable-userns"):
        arguments.append("--disable-userns")
    for top in map(Path, _TOP_FOLDERS):
        if top.is_symlink():
            arguments += ["--symlink", str(top.readlink()), str(top)]
        elif top.is_dir():
            arguments += ["--ro-bind", str(top), str(top)]
    for folder in sorted({folder.resolve() for folder in hidden}, reverse=True):
        if folder.is_dir() and any(Path(top) in folder.parents for top in _TOP_FOLDERS):
            arguments += ["--tmpfs", str(folder)]
    for name in _HOST_SETTINGS:
        arguments += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
    # This Python too, since the host may have no other.
    arguments += ["--ro-bind", str(Path(sys.executable).resolve()), GUEST_PYTHON]
    arguments += ["--ro-bind", str(Path(sysconfig.get_path("stdlib")).parent), f"{PYTHON_FOLDER}/{sys.platlibdir}"]
    arguments += ["--proc", "/proc", "--dev", "/dev"]
    arguments += [*(["--size", str(_LARGEST_TMP)] if host.supports("--size") else []), "--tmpfs", "/tmp"]
    return arguments + (["--bind", str(home), HOME] if home else ["--tmpfs", HOME])


def furnishings(folder: Path, mounts: Mapping[str, Path]) -> list[str]:
    """The agent and its settings, read-only. `folder` holds `settings/` and `etc/`."""
    arguments = ["--ro-bind", str(folder / "settings"), SETTINGS]
    arguments += ["--symlink", CA_BUNDLE, "/etc/ssl/certs/ca-certificates.crt"]
    for name in OWN_SETTINGS:
        arguments += ["--ro-bind", str(folder / "etc" / name), f"/etc/{name}"]
    for inside, outside in mounts.items():
        arguments += ["--ro-bind", str(outside), inside]
    return arguments


def guest_program(module: str) -> list[str]:
    """Run one of Portside's own modules inside."""
    arguments = ["--ro-bind", os.fspath(guest.__path__[0]), f"{LIBRARY}/guest", "--chdir", LIBRARY]
    return [*arguments, "--remount-ro", "/", GUEST_PYTHON, "-SEB", "-m", f"guest.{module}"]
