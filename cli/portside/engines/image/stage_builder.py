"""Builds one stage: runs its step in a container of the stage before, and commits that container.

No Dockerfile does this on every builder. Without BuildKit, a build's inputs stay in a layer or the history, and with
it, a builder may not see local images. Here all inputs go in by stdin, and are deleted before the commit.
"""

import atexit
import collections
import contextlib
import json
import re
import secrets
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import IO

from portside.engines import bundle, image_layout
from portside.engines.base import BuildOptions
from portside.engines.container.cli import EngineCli
from portside.engines.container.flavors import PROXY_VARIABLES
from portside.engines.image import build_env, errors
from portside.engines.image.inside import BUILD_DIR, LOG_PREFIX
from portside.engines.image.stages import BuildFile, BuildStage
from portside.errors import Failure, UsageError
from portside.net.proxy_settings import read_system_cas
from portside.redact import redact

BUILD_TIMEOUT = 2400
LABEL = "portside.image"
CONTAINER_PREFIX = "portside-build-"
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


def build(
    client: EngineCli,
    stage: BuildStage,
    options: BuildOptions,
    platform_args: Sequence[str],
    find_loopback: Callable[[], build_env.LoopbackMode],
) -> None:
    options.report(stage.label)
    network, env = build_env.resolve_network(options, find_loopback) if stage.online else (["--network", "none"], {})
    # A company's CA may be in this host's own store, which a container lacks.
    authorities = stage.online and (options.ca_bundle or read_system_cas())
    config = {**stage.config, "variables": env, "authorities": authorities}
    helpers = {name: BuildFile(content) for name, content in build_env.read_socks_files(env).items()}
    files = {**stage.files(), **helpers, "order.json": BuildFile(json.dumps(config).encode())}
    tar = bundle.pack_tar((name, file.content, 0o755 if file.executable else 0o644) for name, file in files.items())
    payload = b"%d\n" % len(tar) + tar
    container = make_container_name()
    arguments = ["run", "--interactive", "--name", container, "--label", f"{LABEL}={stage.kind}", "--pull", "never"]
    arguments += [*platform_args, *network, "--user", "0:0", "--entrypoint="]
    # Both engines would hand a container their own proxy settings, and a commit would keep them.
    arguments += [part for name in PROXY_VARIABLES for part in ("--env", f"{name}=")]
    remove = partial(client.capture, "rm", "--force", "--volumes", container, timeout=300)
    # Onboarding builds from a background thread, which an exit does not unwind.
    atexit.register(remove)
    try:
        _run_step(client, [*arguments, stage.parent, "/bin/sh", "-c", _START_SCRIPT], payload, stage, options.report)
        options.report(f"saving {stage.label}")
        changes = [f"USER {image_layout.USER}", 'CMD ["/bin/bash"]', "ENTRYPOINT []"]
        commit = ["commit", *(part for change in changes for part in ("--change", change)), container, stage.name]
        result = client.capture(*commit, timeout=BUILD_TIMEOUT)
        if result.exit_code:
            remedy = "Check the engine and its disk, then try again."
            raise errors.explain_build(f"Cannot save the image with {stage.label}.", remedy, result.stderr)
    finally:
        remove()
        atexit.unregister(remove)


def make_container_name() -> str:
    """Return a name by which `remove_stale` knows a build's container and its age."""
    return f"{CONTAINER_PREFIX}{int(time.time())}-{secrets.token_hex(4)}"


def remove_stale(client: EngineCli) -> None:
    """Remove the containers of builds that were killed, once they are too old to belong to a live build."""
    for name in client.capture("ps", "--all", "--filter", f"label={LABEL}", "--format", "{{.Names}}").stdout.split():
        created = re.fullmatch(rf"{CONTAINER_PREFIX}([0-9]+)-[0-9a-f]+", name)
        if created and time.time() - int(created[1]) > 3 * BUILD_TIMEOUT:
            client.capture("rm", "--force", "--volumes", name, timeout=300)


def _feed(sink: IO[bytes], payload: bytes) -> None:
    """Write the payload and leave the pipe open. The step ends when it closes, so no build outlives Portside."""
    with contextlib.suppress(OSError, ValueError):
        sink.write(payload)
        sink.flush()


def _run_step(
    client: EngineCli, arguments: list[str], payload: bytes, stage: BuildStage, report: Callable[[str], None]
) -> None:
    process = client.start(*arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert process.stdin and process.stdout
    threading.Thread(target=_feed, args=(process.stdin, payload), daemon=True).start()
    started, timer = time.monotonic(), threading.Timer(BUILD_TIMEOUT, process.kill)
    timer.daemon = True
    timer.start()
    tail: collections.deque[str] = collections.deque(maxlen=20)
    notes: dict[str, str] = {}
    try:
        for raw in process.stdout:
            line = raw.decode(errors="replace")
            if not (note := re.fullmatch(rf"{LOG_PREFIX} (\w+) ?(.*)\n", line)):
                tail.append(line)
                continue
            notes[note[1]] = redact(note[2])
            if note[1] == "doing":
                report(notes["doing"])
        process.wait()
    finally:
        timer.cancel()
        process.kill()
        process.wait()
        process.stdout.close()
        with contextlib.suppress(OSError):
            process.stdin.close()
    if process.returncode == 0 and "done" in notes:
        return
    if time.monotonic() - started >= BUILD_TIMEOUT:
        remedy = "Check that containers can reach the package registries (HTTPS_PROXY), then try again."
        raise Failure(f"Putting {stage.label} into the image timed out after {BUILD_TIMEOUT // 60} minutes.", remedy)
    if "summary" in notes:
        raise UsageError(notes["summary"], notes["remedy"])
    output = "".join(tail) or f"exit code {process.returncode}"
    raise errors.explain_stage(stage.label, stage.parent, output, notes.get("remedy", ""))
