"""Whether a container's user can use one of the host's folders."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from portside.engines.container.settings import Nature
from portside.spec import SharedFolder


def obstacle(nature: Nature, share: SharedFolder, others: Iterable[SharedFolder]) -> str:
    """Why it cannot be mounted so that it works, or nothing."""
    for other in others:
        if other.writable and other.outside in share.outside.parents:
            # The engine follows the path anew at each restart, with nobody to check it.
            return f"it lies within the writable {other.outside}, where the agent could put a link in its place"
    if nature.snap and not share.outside.is_relative_to(Path.home().resolve()):
        return "Docker is installed as a snap, which sees only the folders in your home"
    # A virtual machine's file sharing lets any uid act as the user.
    if nature.where != "native" or nature.ids == "kept":
        return ""
    uid, gid = map(int, nature.user.split(":")) if nature.ids == "plain" else (-1, -1)
    try:
        status = share.outside.stat()
    except OSError as error:
        return f"it cannot be read ({error.strerror})"
    granted = status.st_mode >> (6 if status.st_uid == uid else 3 if status.st_gid == gid else 0)
    needed, verb = (0o7, "write to") if share.writable else (0o5, "read")
    if granted & needed == needed:
        return ""
    if nature.ids == "shifted":
        return f"this engine runs the agent under a uid that is not yours, and only its owner can {verb} it"
    giving = f"chown -R {uid} {shlex.quote(str(share.outside))}"
    return f"the agent runs as uid {uid}, which cannot {verb} it (`{giving}` would let it)"
