"""The start of bubblewrap's command line: new namespaces, no privileges, and the host's programs."""

from collections.abc import Iterable
from pathlib import Path

from portside.bwrap import host

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# What programs need of /etc. The rest of it describes the host.
ETC_FILES = (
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


def build_args(uid: int, hidden: Iterable[Path]) -> list[str]:
    """Return the program and its first options. `hidden` folders stay out even if they lie under /usr."""
    arguments = [host.find_bwrap(), "--unshare-all", "--unshare-user", "--uid", str(uid), "--gid", str(uid)]
    arguments += ["--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", "sandbox"]
    if host.supports("--disable-userns"):
        arguments.append("--disable-userns")
    for top in map(Path, SYSTEM_FOLDERS):
        if top.is_symlink():
            arguments += ["--symlink", str(top.readlink()), str(top)]
        elif top.is_dir():
            arguments += ["--ro-bind", str(top), str(top)]
    for folder in sorted({folder.resolve() for folder in hidden}, reverse=True):
        if folder.is_dir() and any(Path(top) in folder.parents for top in SYSTEM_FOLDERS):
            arguments += ["--tmpfs", str(folder)]
    for name in ETC_FILES:
        arguments += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
    return [*arguments, "--proc", "/proc", "--dev", "/dev"]


def is_system(path: Path) -> bool:
    return any(path.is_relative_to(top) for top in SYSTEM_FOLDERS)
