"""The sandbox of a package manager or a build. It has the host's network and programs, and one folder to write to."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from portside import paths
from portside.bwrap import host, loaders, root, system
from portside.errors import Failure

OPT_OUT = "PORTSIDE_UNSANDBOXED_INSTALL"
OPT_OUT_REMEDY = f"Where no sandbox can be made, {OPT_OUT}=1 lets installs run with all your rights."

_UID = 1000
# How names are looked up, and where each distribution keeps its root certificates.
_NETWORK_FILES = (
    *(f"/etc/{name}" for name in ("resolv.conf", "hosts", "host.conf", "gai.conf", "nsswitch.conf")),
    *(f"/etc/ssl/{name}" for name in ("certs", "cert.pem", "ca-bundle.pem")),
    *(f"/etc/pki/{name}" for name in ("ca-trust", "tls/certs", "tls/cert.pem")),
    "/etc/ca-certificates",
    "/var/lib/ca-certificates",
)


def is_disabled() -> bool:
    return os.environ.get(OPT_OUT) == "1"


def wrap_command(
    command: Sequence[str], folder: Path, scratch: Path, readable: Iterable[Path], python: str
) -> list[str]:
    """Return the command line that runs `command` in `folder`. Each path is the same inside, and the home is empty."""
    private = [Path.home().resolve(), paths.state_home()]
    try:
        options = [*system.build_args(_UID, private), "--share-net"]
    except Failure as failure:
        raise Failure(failure.message, f"{failure.remedy}\n{OPT_OUT_REMEDY}") from None
    (scratch / "tmp").mkdir()
    (scratch / "passwd").write_text(f"installer:x:{_UID}:{_UID}::{Path.home()}:/bin/sh\n")
    options += ["--bind", str(scratch / "tmp"), "/tmp", "--dir", str(Path.home())]
    options += ["--ro-bind", str(scratch / "passwd"), "/etc/passwd"]

    own = [Path(os.path.normpath(path)) for path in readable]
    program = [Path(command[0])] if command[0].startswith("/") else []
    wanted = {*map(Path, _NETWORK_FILES), *_list_python_paths(Path(python)), *program, *own}
    wanted |= {path for each in program if each.is_file() for path in loaders.find_paths(each)}
    shown = [Path(top) for top in system.SYSTEM_FOLDERS]
    for path in sorted(filter(os.path.exists, wanted)):
        real = path.resolve()
        if any(each.is_relative_to(real) for each in private):
            raise Failure(
                f"An install would need {path}, which holds your home or Portside's state.",
                "Name a folder of its own in the settings of npm or uv, or in the variable that gives it.",
            )
        # A link in a folder that is already there needs only its target.
        inside = real if _is_mounted(path, shown, private) else path
        if not _is_mounted(inside, shown, private):
            options += ["--ro-bind", str(real), str(inside)]
            shown.append(inside)
    options += ["--bind", str(folder), str(folder), "--chdir", str(folder), "--"]
    return root.wrap_command(options, command, [scratch, *(path.resolve() for path in own)])


def _is_mounted(path: Path, mounted: list[Path], private: list[Path]) -> bool:
    """Return whether the innermost of these folders that holds the path is a mounted one."""
    return next((each in mounted for each in (path, *path.parents) if each in mounted or each in private), False)


def _list_python_paths(python: Path) -> list[Path]:
    """Return a Python's own parts. Its whole prefix may be ~/.local, which holds the state folder too."""
    real = python.resolve()
    prefixes = {real.parent.parent, Path(sys.base_prefix)}
    parts = [prefix / part for prefix in prefixes for part in ("lib", "lib64", "include", "pyvenv.cfg")]
    programs = [real, *Path(sys.base_prefix).glob("bin/python3*")]
    return [*programs, *parts, *loaders.find_paths(real)]


def refuse_escaping_links(folder: Path, label: str) -> None:
    """Portside goes on to edit these files outside the sandbox, where such a link would lead it to the user's own."""
    top = folder.resolve()
    waiting = [str(top)]
    while waiting:
        with os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                elif entry.is_symlink() and not Path(os.path.realpath(entry.path)).is_relative_to(top):
                    raise Failure(
                        f"Installing {label} left a link that leads out of its folder: {entry.name}.",
                        "Nothing was installed. Check where this version came from.",
                    )


def explain_bwrap_error(message: str) -> Failure:
    """Return the failure for bubblewrap's own complaint."""
    failure = host.explain_error(message)
    return Failure(failure.message, f"{failure.remedy}\n{OPT_OUT_REMEDY}")
