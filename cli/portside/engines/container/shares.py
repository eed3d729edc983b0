"""Checks that a container's user can use one of the host's folders."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from portside.engines.container.settings import EngineProfile
from portside.spec import SharedFolder


def find_mount_error(profile: EngineProfile, share: SharedFolder, others: Iterable[SharedFolder]) -> str:
    """Return why the share cannot be mounted safely and usably, or an empty string."""
    for other in others:
        if other.writable and other.host_path in share.host_path.parents:
            # The engine resolves the path again at each restart, and nothing checks it then.
            return f"it lies within the writable {other.host_path}, where the agent could put a link in its place"
    if profile.snap and not share.host_path.is_relative_to(Path.home().resolve()):
        return "Docker is installed as a snap, which sees only the folders in your home"
    # A virtual machine's file sharing lets any uid act as the user.
    if profile.location != "native" or profile.id_mapping == "kept":
        return ""
    uid, gid = map(int, profile.user.split(":")) if profile.id_mapping == "plain" else (-1, -1)
    try:
        status = share.host_path.stat()
    except OSError as error:
        return f"it cannot be read ({error.strerror})"
    granted = status.st_mode >> (6 if status.st_uid == uid else 3 if status.st_gid == gid else 0)
    needed, verb = (0o7, "write to") if share.writable else (0o5, "read")
    if granted & needed == needed:
        return ""
    if profile.id_mapping == "shifted":
        return f"this engine runs the agent under a uid that is not yours, and only its owner can {verb} it"
    chown = f"chown -R {uid} {shlex.quote(str(share.host_path))}"
    return f"the agent runs as uid {uid}, which cannot {verb} it (`{chown}` would let it)"
