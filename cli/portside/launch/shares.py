"""Decides which shared folders can be mounted. It is checked again at each start, since paths change."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from portside import paths
from portside.domain.sandbox import Sandbox, Share
from portside.engines.links import find_links
from portside.errors import Failure
from portside.services import Services
from portside.spec import SHARES_DIR, SharedFolder


def get_guest_path(share: Share) -> str:
    return f"{SHARES_DIR}/{share.name}"


def build_mounts(services: Services, sandbox: Sandbox) -> dict[str, SharedFolder]:
    """Return the mounts. A share that cannot be mounted is left out, so that a missing disk does not stop the bot."""
    return {
        get_guest_path(share): SharedFolder(Path(share.path), share.writable)
        for share in sandbox.record.shares
        if not find_mount_error(services, sandbox, share)
    }


def find_mount_error(services: Services, sandbox: Sandbox, share: Share) -> str:
    """Return why the share cannot be mounted, or an empty string."""
    return _find_path_error(services, share) or find_engine_error(services, sandbox, share)


def find_engine_error(services: Services, sandbox: Sandbox, share: Share) -> str:
    others = [SharedFolder(Path(each.path), each.writable) for each in sandbox.record.shares]
    # This can fail only for an engine that does not hold the sandbox yet. The first start checks again.
    with suppress(Failure):
        return services.engine(sandbox).explain_unshareable(SharedFolder(Path(share.path), share.writable), others)
    return ""


def _find_path_error(services: Services, share: Share) -> str:
    if share.name in ("", ".", "..") or "/" in share.name:
        return "it has no valid name in the sandbox"
    folder = Path(share.path)
    # The stored path had no link in it. A link that was added later must not decide what is mounted.
    if os.path.realpath(folder) != share.path:
        return "its path now leads through a link"
    try:
        os.scandir(folder).close()
    except FileNotFoundError:
        return "it does not exist"
    except NotADirectoryError:
        return "it is not a folder"
    except OSError as error:
        return f"it cannot be read ({error.strerror})"
    for what, path in _list_protected(services, writable=share.writable):
        real = Path(os.path.realpath(path))
        if contains_path(folder, real):
            return f"it {'is' if contains_path(real, folder) else 'holds'} {what} ({real})"
        if contains_path(real, folder):
            return f"it lies within {what} ({real})"
        if share.writable and (link := find_link_within(folder, path)):
            return f"it holds a link on the way to {what} ({link})"
    return ""


def find_link_within(folder: Path, path: Path) -> Path | None:
    """Return a link in the folder that the path leads through."""
    return next((link for link in find_links(path) if contains_path(folder, link.parent)), None)


def _list_protected(services: Services, *, writable: bool) -> Iterator[tuple[str, Path]]:
    yield "Portside's state", services.store.home
    yield "Portside's cache", services.cache
    yield "the host's processes", Path("/proc")
    if not writable:
        return
    yield "Portside's state", _get_unresolved("PORTSIDE_HOME", "user_data_path")
    yield "Portside's cache", _get_unresolved("PORTSIDE_CACHE", "user_cache_path")
    # What the agent wrote in any of these would later run outside the sandbox.
    code = [Path(paths.__file__).parent, *map(paths.get_data_dir, ("migrations", "schemas")), sys.executable]
    code += [sys.prefix, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), shutil.which("portside") or ""]
    for path in filter(None, [*code, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]):
        yield "Portside's installed code", Path(str(path)).absolute()
    for variable, usual in (("XDG_CONFIG_HOME", ".config"), ("XDG_DATA_HOME", ".local/share")):
        yield "the place for your systemd units", Path(os.environ.get(variable) or Path.home() / usual) / "systemd"


def _get_unresolved(variable: str, default: str) -> Path:
    """Return the path of one of Portside's folders, without following links."""
    if chosen := os.environ.get(variable):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return Path(getattr(platformdirs, default)("portside"))


def contains_path(outer: Path, inner: Path) -> bool:
    """Return True if `inner` is in `outer`. Inodes count too: a bind mount or case folding gives a folder two paths."""
    for step in (inner, *inner.parents):
        with suppress(OSError):
            if step == outer or step.samefile(outer):
                return True
    return False
