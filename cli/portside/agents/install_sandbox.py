"""Sandboxes a package manager or a build. It gets the host's programs, its network if online, and one folder."""

import os
import stat
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from portside import paths
from portside.bwrap import loaders, root, system
from portside.errors import Failure
from portside.files import walk_tree

OPT_OUT = "PORTSIDE_UNSANDBOXED_INSTALL"
_UID = 1000
# The DNS settings, and where each distribution keeps its root certificates.
_NETWORK_FILES = (
    *(f"/etc/{name}" for name in ("resolv.conf", "hosts", "host.conf", "gai.conf", "nsswitch.conf")),
    *(f"/etc/ssl/{name}" for name in ("certs", "cert.pem", "ca-bundle.pem")),
    *(f"/etc/pki/{name}" for name in ("ca-trust", "tls/certs", "tls/cert.pem")),
    "/etc/ca-certificates",
    "/var/lib/ca-certificates",
)


def wrap_command(
    command: Sequence[str], folder: Path, scratch: Path, readable: Iterable[Path], python: str, *, online: bool = True
) -> list[str]:
    """Return the command line that runs `command` in `folder`. Each path is the same inside, and the home is empty."""
    private = [Path.home().resolve(), paths.state_home()]
    try:
        options = [*system.build_args(_UID, private), *(["--share-net"] if online else [])]
    except Failure as failure:
        raise offer_opt_out(failure) from None
    (scratch / "tmp").mkdir()
    (scratch / "passwd").write_text(f"installer:x:{_UID}:{_UID}::{Path.home()}:/bin/sh\n")
    options += ["--bind", str(scratch / "tmp"), "/tmp", "--dir", str(Path.home())]
    options += ["--ro-bind", str(scratch / "passwd"), "/etc/passwd"]

    user_paths = [Path(os.path.normpath(path)) for path in readable]
    program = [Path(command[0])] if command[0].startswith("/") else []
    wanted = {*map(Path, _NETWORK_FILES), *_list_python_paths(Path(python)), *program, *user_paths}
    wanted |= {path for file in program if file.is_file() for path in loaders.find_paths(file)}
    mounted = [Path(top) for top in system.SYSTEM_FOLDERS]
    for path in sorted(filter(os.path.exists, wanted)):
        real = path.resolve()
        if any(secret.is_relative_to(real) for secret in private):
            summary = "An install would need to read a folder that holds your home or Portside's state."
            remedy = "Name a separate folder in the settings of npm or uv, or in the variable that gives this one."
            raise Failure(summary, remedy, detail=f"{path}.")
        # For a link inside a mounted folder, only the target needs a mount.
        inside = real if _is_mounted(path, mounted, private) else path
        if not _is_mounted(inside, mounted, private):
            options += ["--ro-bind", str(real), str(inside)]
            mounted.append(inside)
    options += ["--bind", str(folder), str(folder), "--chdir", str(folder), "--"]
    return root.wrap_command(options, command, [scratch, *(path.resolve() for path in user_paths)])


def _is_mounted(path: Path, mounted: list[Path], private: list[Path]) -> bool:
    """Return whether the innermost of these folders that holds the path is a mounted one."""
    return next((each in mounted for each in (path, *path.parents) if each in mounted or each in private), False)


def _list_python_paths(python: Path) -> list[Path]:
    """Return the paths that a Python needs. Its whole prefix may be ~/.local, which holds the state folder too."""
    real = python.resolve()
    prefixes = {real.parent.parent, Path(sys.base_prefix)}
    parts = [prefix / part for prefix in prefixes for part in ("lib", "lib64", "include", "pyvenv.cfg")]
    return [real, *Path(sys.base_prefix).glob("bin/python3*"), *parts, *loaders.find_paths(real)]


def refuse_escaping_links(folder: Path, label: str) -> None:
    """Fail if a link leads out of `folder`. Portside edits these files outside the sandbox, and would follow it."""
    top = folder.resolve()
    for path, status in walk_tree(top):
        if stat.S_ISLNK(status.st_mode) and not Path(os.path.realpath(path)).is_relative_to(top):
            summary = f"Installing {label} left a link that leads out of its folder."
            raise Failure(summary, "Nothing was installed. Check where this version came from.", detail=Path(path).name)


class NoSandbox(Failure):
    """Bubblewrap is missing or cannot make a sandbox, so the install ran nothing."""


def offer_opt_out(failure: Failure) -> NoSandbox:
    """Return a copy of bubblewrap's failure whose remedy also says how to install without a sandbox."""
    opt_out = f"Where no sandbox can be made, {OPT_OUT}=1 lets installs run with all your rights."
    return NoSandbox(failure.summary, f"{failure.remedy}\n{opt_out}", detail=failure.detail)
