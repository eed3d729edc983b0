"""The shared cache of installed agents. Each folder in it is complete or absent, and only ever gains files."""

import atexit
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from portside import debug
from portside.agents import cache_modes, install_sandbox, registry_settings
from portside.agents.registry_settings import RegistrySettings
from portside.bwrap.host import explain_error
from portside.errors import Failure
from portside.files import remove_tree
from portside.redact import redact

_TIMEOUT_SECONDS = 1200
# What every install needs. The rest of the user's environment may hold tokens.
_INHERITED_PREFIXES = ("PATH", "HOME", "LANG", "LC_", "XDG_", "SSL_CERT_", "SSL_CLIENT_CERT", "NODE_EXTRA")
_CERT_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_CLIENT_CERT", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class AgentCache:
    root: Path
    # The variables for the company proxy, and the CAs to trust if the company has its own.
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_bundle: str = field(default="", repr=False)
    on_progress: Callable[[str], None] = lambda _: None
    # The Python that wheels are installed and built for.
    python: str = sys.executable
    # False where commands need no install sandbox, such as inside an image build.
    sandboxed: bool = True
    # False for a folder in which Portside follows no link after the command has run.
    refuses_outside_links: bool = True
    # False for commands that download nothing, whose install sandbox then has no network.
    online: bool = True

    def ensure(self, name: str, label: str, build: Callable[[Path], object]) -> None:
        """Build a missing folder under a temporary name, then rename it. A concurrent install waits and reuses it."""
        if (self.root / name).is_dir():
            return
        self.on_progress(label)
        with self.lock(name, label):
            if (self.root / name).is_dir():
                return
            for stale in self.root.glob(f".{name}.partial-*"):
                # The package manager of a killed install may still be writing there.
                with contextlib.suppress(OSError):
                    remove_tree(stale)
            partial = Path(tempfile.mkdtemp(prefix=f".{name}.partial-", dir=self.root))
            try:
                build(partial)
                cache_modes.restrict_tree(partial)
                partial.chmod(0o755)
                os.sync()
                partial.rename(self.root / name)
            finally:
                remove_tree(partial)

    @contextlib.contextmanager
    def lock(self, name: str, label: str) -> Iterator[None]:
        from filelock import FileLock, Timeout

        cache_modes.make_root(self.root)
        try:
            with FileLock(self.root / f".{name}.lock", timeout=_TIMEOUT_SECONDS, mode=0o644):
                yield
        except Timeout:
            raise Failure(f"Another install of {label} is still running.", "Wait for it, then try again.") from None

    def run(
        self,
        label: str,
        command: Sequence[str | Path],
        folder: Path,
        readable_paths: Iterable[Path] = (),
        settings: RegistrySettings | None = None,
        **variables: str,
    ) -> None:
        """Run a command that can write only to `folder`, and read only the user's `readable_paths` and `settings`."""
        settings = settings or RegistrySettings()
        sandboxed = self.sandboxed and os.environ.get(install_sandbox.OPT_OUT) != "1"
        # Downloads go beside the install: that disk has space, and the next install deletes what a killed one left.
        prefix = f"{folder.relative_to(self.root).parts[0]}-" if self.root in folder.parents else None
        with (
            tempfile.TemporaryFile() as output,
            tempfile.TemporaryDirectory(prefix=prefix, dir=self.root if prefix else None) as scratch,
        ):
            environment = self._build_env(Path(scratch), settings) | variables
            argv = [str(word) for word in command]
            if sandboxed:
                named = [part for name in (*_CERT_VARIABLES, "NETRC") for part in environment.get(name, "").split(":")]
                readable = [*readable_paths, *settings.paths, *(Path(part) for part in named if part.startswith("/"))]
                argv = install_sandbox.wrap_command(
                    argv, folder, Path(scratch), readable, self.python, online=self.online
                )
                # A build could poison the user's own download caches, so it gets empty ones.
                environment = {name: value for name, value in environment.items() if name.lower() != "npm_config_cache"}
                environment |= {"UV_CACHE_DIR": "/tmp/.uv", "npm_config_cache": "/tmp/.npm"}
            process = subprocess.Popen(
                argv,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                umask=0o022,
            )
            finished = self._wait(process, label)
            debug.log_exit(process.args, process.returncode)
            output.seek(0)
            last_lines = [line for line in output.read().decode(errors="replace").splitlines() if line.strip()][-5:]
        if sandboxed and process.returncode and len(last_lines) == 1 and last_lines[0].startswith("bwrap:"):
            raise install_sandbox.offer_opt_out(explain_error(redact(last_lines[0][:400])))
        if not finished or process.returncode:
            reason = "failed" if finished else f"timed out after {_TIMEOUT_SECONDS // 60} minutes"
            summary = f"Installing {label} {reason}."
            remedy = "Check the version, the disk, and that PyPI and npm can be reached (HTTPS_PROXY, SSL_CERT_FILE)."
            raise Failure(summary, remedy, detail=redact("\n".join(line[:200] for line in last_lines)))
        if sandboxed and self.refuses_outside_links:
            install_sandbox.refuse_escaping_links(folder, label)

    def _build_env(self, scratch: Path, settings: RegistrySettings) -> dict[str, str]:
        environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED_PREFIXES)}
        if self.ca_bundle:
            (scratch / "ca.pem").write_text(self.ca_bundle + "\n")
            environment |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(scratch / "ca.pem"))
        if settings.netrc_text:
            (scratch / "netrc").write_text(settings.netrc_text)
            environment["NETRC"] = str(scratch / "netrc")
        # Node trusts only its own roots unless this variable is set.
        return {**environment, "NODE_USE_SYSTEM_CA": "1", **settings.variables, **self.env}

    def _wait(self, process: subprocess.Popen[bytes], label: str) -> bool:
        def kill() -> None:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

        # Onboarding installs from a background thread, which an exit does not unwind.
        atexit.register(kill)
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        try:
            while process.poll() is None and time.monotonic() < deadline:
                self.on_progress(label)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
            return process.poll() is not None
        finally:
            kill()
            atexit.unregister(kill)

    def run_uv(
        self,
        label: str,
        arguments: Sequence[str | Path],
        folder: Path,
        readable_paths: Iterable[Path] = (),
        **variables: str,
    ) -> None:
        """Run uv with the user's settings. It may read each `Path` among its arguments."""
        from uv import find_uv_bin

        # A build may call Node, which a version manager keeps under the home.
        node = shutil.which("node")
        node_paths = [Path(node)] if node else []
        readable = [*readable_paths, *(word for word in arguments if isinstance(word, Path)), *node_paths]
        command = [find_uv_bin(), *arguments]
        self.run(label, command, folder, readable, registry_settings.read_uv(), UV_SYSTEM_CERTS="1", **variables)

    def install_wheels(
        self, label: str, arguments: Sequence[str | Path], target: Path, readable_paths: Iterable[Path] = ()
    ) -> None:
        target.mkdir(exist_ok=True)
        options = ["--link-mode=copy", "--python", os.path.realpath(self.python), "--target", str(target)]
        self.run_uv(label, ["pip", "install", *options, *arguments], target, readable_paths)

    def build_wheel(self, label: str, source: Path, **variables: str) -> Path:
        """Build in `source`, which must be a copy, and return the wheel."""
        options = ["--wheel", "--python", os.path.realpath(self.python), "--out-dir", str(source / "dist")]
        self.run_uv(label, ["build", *options], source, (), **variables)
        return next(source.glob("dist/*.whl"))
