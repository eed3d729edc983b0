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

from portside.engines import image_layout
from portside.engines.base import BuildOptions
from portside.engines.image import build_env, errors
from portside.engines.image.client import ImageCli
from portside.engines.image.inside import BUILD_DIR, LOG_PREFIX
from portside.engines.image.stages import BuildFile, BuildStage
from portside.errors import Failure
from portside.redact import redact

BUILD_TIMEOUT = 2400
LABEL = "portside.image"
_PREFIX = "portside-build-"
_VERSION_CHECK = "import sys; sys.exit(sys.version_info < (3, 11))"
_UNPACK_SCRIPT = (
    "import io, os, runpy, sys, tarfile; read = sys.stdin.buffer; os.umask(0o022); "
    f"tarfile.open(fileobj=io.BytesIO(read.read(int(read.readline())))).extractall('{BUILD_DIR}'); "
    f"sys.path.insert(0, '{BUILD_DIR}'); runpy.run_module('inside.main', run_name='__main__')"
)
_START_SCRIPT = (
    f'python3 -c "{_VERSION_CHECK}" || {{ echo "{errors.NO_PYTHON}"; exit 1; }}; '
    f'exec python3 -IB -W ignore -c "{_UNPACK_SCRIPT}"'
)
# Both engines would hand a container their own proxy settings, and a commit would keep them.
_PROXY_VARIABLES = [
    name for kind in ("http", "https", "ftp", "all", "no") for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
]


def build(
    client: ImageCli, stage: BuildStage, options: BuildOptions, find_loopback: Callable[[], build_env.LoopbackMode]
) -> None:
    options.report(stage.label)
    network, variables = (
        build_env.resolve_network(options, find_loopback) if stage.online else (["--network", "none"], {})
    )
    order = {**stage.config, "variables": variables, "authorities": stage.online and build_env.get_ca_bundle(options)}
    helpers = {name: BuildFile(content) for name, content in build_env.read_socks_files(variables).items()}
    parcel = _build_tar({**stage.files(), **helpers, "order.json": BuildFile(json.dumps(order).encode())})
    container = f"{_PREFIX}{int(time.time())}-{secrets.token_hex(4)}"
    arguments = ["run", "--interactive", "--name", container, "--label", f"{LABEL}={stage.kind}", "--pull", "never"]
    arguments += [*client.platform_option, *network, "--user", "0:0", "--entrypoint="]
    arguments += [part for name in _PROXY_VARIABLES for part in ("--env", f"{name}=")]

    def remove() -> None:
        client.run(["rm", "--force", "--volumes", container], 300)

    # Onboarding builds from a background thread, which an exit does not unwind.
    atexit.register(remove)
    try:
        _run_step(client, [*arguments, stage.parent, "/bin/sh", "-c", _START_SCRIPT], parcel, stage, options.report)
        options.report(f"saving {stage.label}")
        changes = ["--change", f"USER {image_layout.UID}:{image_layout.UID}", "--change", 'CMD ["/bin/bash"]']
        outcome = client.run(["commit", *changes, "--change", "ENTRYPOINT []", container, stage.name], BUILD_TIMEOUT)
        if outcome.exit_code:
            raise errors.explain_commit(stage.label, outcome.stderr)
    finally:
        remove()
        atexit.unregister(remove)


def remove_stale(client: ImageCli) -> None:
    """Remove the containers of builds that were killed, once they are too old to be anyone's live build."""
    listed = client.run(["ps", "--all", "--filter", f"label={LABEL}", "--format", "{{.Names}}"])
    for name in listed.stdout.split():
        if (born := re.fullmatch(rf"{_PREFIX}([0-9]+)-[0-9a-f]+", name)) and time.time() - int(
            born[1]
        ) > 3 * BUILD_TIMEOUT:
            client.run(["rm", "--force", "--volumes", name], 300)


def _build_tar(files: dict[str, BuildFile]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, file in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.mtime = len(file.content), 0o755 if file.executable else 0o644, time.time()
            archive.addfile(member, io.BytesIO(file.content))
    return b"%d\n" % packed.tell() + packed.getvalue()


def _feed(sink: IO[bytes], payload: bytes) -> None:
    """It stays open, since the step ends when it closes: a build does not outlive a Portside that was killed."""
    with contextlib.suppress(OSError, ValueError):
        sink.write(payload)
        sink.flush()


def _run_step(
    client: ImageCli, arguments: list[str], payload: bytes, stage: BuildStage, report: Callable[[str], None]
) -> None:
    process = client.start(arguments, subprocess.STDOUT, {})
    assert process.stdin and process.stdout
    threading.Thread(target=_feed, args=(process.stdin, payload), daemon=True).start()
    began, alarm = time.monotonic(), threading.Timer(BUILD_TIMEOUT, process.kill)
    alarm.daemon = True
    alarm.start()
    said: collections.deque[str] = collections.deque(maxlen=20)
    notes: dict[str, str] = {}
    try:
        for raw in process.stdout:
            line = raw.decode(errors="replace")
            if not (note := re.fullmatch(rf"{LOG_PREFIX} (\w+) ?(.*)\n", line)):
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
    if time.monotonic() - began >= BUILD_TIMEOUT:
        raise Failure(
            f"Putting {stage.label} into the image timed out after {BUILD_TIMEOUT // 60} minutes.",
            "Check that containers can reach the package registries (HTTPS_PROXY), then try again.",
        )
    last_words = "".join(said) or f"exit code {process.returncode}"
    raise errors.explain_stage(stage.label, stage.parent, last_words, notes.get("remedy", ""))
