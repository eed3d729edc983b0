"""Makes one stage: runs its step in a container of the stage before, and commits that.

No Dockerfile does this on every builder. Without BuildKit, what a build is given stays in a layer or the history, and
with it, a builder may not see local images. Here it all goes in by stdin, and is deleted before the commit.
"""

import atexit
import collections
import contextlib
import io
import json
import re
import secrets
import subprocess
import tarfile
import threading
import time
from collections.abc import Callable
from typing import IO

from portside.engines import layout
from portside.engines.base import Workshop
from portside.engines.image import surroundings, troubles
from portside.engines.image.client import Client
from portside.engines.image.inside import BENCH, MARK
from portside.engines.image.stages import File, Stage
from portside.errors import Failure
from portside.redact import redact

PATIENCE = 2400
LABEL = "portside.image"
_PREFIX = "portside-build-"
_FITS = "import sys; sys.exit(sys.version_info < (3, 11))"
_UNPACK = (
    "import io, os, runpy, sys, tarfile; read = sys.stdin.buffer; os.umask(0o022); "
    f"tarfile.open(fileobj=io.BytesIO(read.read(int(read.readline())))).extractall('{BENCH}'); "
    f"sys.path.insert(0, '{BENCH}'); runpy.run_module('inside.main', run_name='__main__')"
)
_START = (
    f'python3 -c "{_FITS}" || {{ echo "{troubles.NO_PYTHON}"; exit 1; }}; exec python3 -IB -W ignore -c "{_UNPACK}"'
)
# Both engines would hand a container their own proxy settings, and a commit would keep them.
_WITHHELD = [
    name for kind in ("http", "https", "ftp", "all", "no") for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
]


def make(client: Client, stage: Stage, workshop: Workshop, find_loopback: Callable[[], surroundings.Loopback]) -> None:
    workshop.report(stage.label)
    network, variables = surroundings.way_out(workshop, find_loopback) if stage.online else (["--network", "none"], {})
    order = {**stage.order, "variables": variables, "authorities": stage.online and surroundings.authorities(workshop)}
    helpers = {name: File(content) for name, content in surroundings.socks_files(variables).items()}
    parcel = _packed({**stage.files(), **helpers, "order.json": File(json.dumps(order).encode())})
    container = f"{_PREFIX}{int(time.time())}-{secrets.token_hex(4)}"
    arguments = ["run", "--interactive", "--name", container, "--label", f"{LABEL}={stage.kind}", "--pull", "never"]
    arguments += [*client.platform_option, *network, "--user", "0:0", "--entrypoint="]
    arguments += [part for name in _WITHHELD for part in ("--env", f"{name}=")]

    def remove() -> None:
        client.run(["rm", "--force", "--volumes", container], 300)

    # Onboarding builds from a background thread, which an exit does not unwind.
    atexit.register(remove)
    try:
        _work(client, [*arguments, stage.parent, "/bin/sh", "-c", _START], parcel, stage, workshop.report)
        workshop.report(f"saving {stage.label}")
        changes = ["--change", f"USER {layout.UID}:{layout.UID}", "--change", 'CMD ["/bin/bash"]']
        outcome = client.run(["commit", *changes, "--change", "ENTRYPOINT []", container, stage.name], PATIENCE)
        if outcome.exit_code:
            raise troubles.of_commit(stage.label, outcome.errors)
    finally:
        remove()
        atexit.unregister(remove)


def sweep(client: Client) -> None:
    """Remove the containers of builds that were killed, once they are too old to be anyone's live build."""
    listed = client.run(["ps", "--all", "--filter", f"label={LABEL}", "--format", "{{.Names}}"])
    for name in listed.output.split():
        if (born := re.fullmatch(rf"{_PREFIX}([0-9]+)-[0-9a-f]+", name)) and time.time() - int(born[1]) > 3 * PATIENCE:
            client.run(["rm", "--force", "--volumes", name], 300)


def _packed(files: dict[str, File]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, file in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.mtime = len(file.content), 0o755 if file.executable else 0o644, time.time()
            archive.addfile(member, io.BytesIO(file.content))
    return b"%d\n" % packed.tell() + packed.getvalue()


def _feed(sink: IO[bytes], parcel: bytes) -> None:
    """It stays open, since the step ends when it closes: a build does not outlive a Portside that was killed."""
    with contextlib.suppress(OSError, ValueError):
        sink.write(parcel)
        sink.flush()


def _work(client: Client, arguments: list[str], parcel: bytes, stage: Stage, report: Callable[[str], None]) -> None:
    process = client.start(arguments, subprocess.STDOUT, {})
    assert process.stdin and process.stdout
    threading.Thread(target=_feed, args=(process.stdin, parcel), daemon=True).start()
    began, alarm = time.monotonic(), threading.Timer(PATIENCE, process.kill)
    alarm.daemon = True
    alarm.start()
    said: collections.deque[str] = collections.deque(maxlen=20)
    notes: dict[str, str] = {}
    try:
        for raw in process.stdout:
            line = raw.decode(errors="replace")
            if not (note := re.fullmatch(rf"{MARK} (\w+) ?(.*)\n", line)):
                said.append(line)
                continue
            notes[note[1]] = redact(note[2])
            if note[1] == "doing":
                report(notes["doing"])
        process.wait()
    finally:
        alarm.cancel()
        process.kill()
        process.wait()
        process.stdout.close()
        with contextlib.suppress(OSError):
            process.stdin.close()
    if process.returncode == 0 and "done" in notes:
        return
    if time.monotonic() - began >= PATIENCE:
        raise Failure(
            f"Putting {stage.label} into the image timed out after {PATIENCE // 60} minutes.",
            "Check that containers can reach the package registries (HTTPS_PROXY), then try again.",
        )
    last_words = "".join(said) or f"exit code {process.returncode}"
    raise troubles.of_stage(stage.label, stage.parent, last_words, notes.get("remedy", ""))
