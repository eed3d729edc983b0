"""The base image's files, made with debootstrap since the tests reach no image registry."""

import hashlib
import os
import subprocess
import sys

from tests.support.rigs.rig import CACHE

PACKAGES = "python3,python3-venv,python3-pip,git,curl,ca-certificates,tzdata"
LEFT_OUT = ["dev/*", "var/cache/apt/archives/*.deb", "var/lib/apt/lists/*_*", "usr/share/doc/*", "usr/share/locale/*"]
# The tree is a mount of this namespace alone, so neither it nor debootstrap's own mounts can be left behind.
SCRIPT = f"""
mount -t tmpfs -o mode=755 none /mnt
debootstrap --variant=minbase --include={PACKAGES} bookworm /mnt http://deb.debian.org/debian >/mnt/log 2>&1 ||
    {{ tail /mnt/log >&2; exit 1; }}
tar -C /mnt --exclude=./log {" ".join(f"'--exclude=./{pattern}'" for pattern in LEFT_OUT)} -c .
"""


def tarball():
    path = CACHE / "rigs" / f"base-{hashlib.sha256(SCRIPT.encode()).hexdigest()[:8]}.tar"
    if not path.exists():
        print("Making the base image with debootstrap", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        try:
            with partial.open("wb") as out:
                apart = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
                subprocess.run([*apart, "sh", "-ec", SCRIPT], stdout=out, check=True)
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)
    return path
