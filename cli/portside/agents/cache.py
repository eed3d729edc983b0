"""The shared cache of agents. A folder there is whole or absent, and never changes once it is there."""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from portside.errors import Failure
from portside.files import remove_tree
from portside.redact import redact

_PATIENCE = 1200
# What a package manager needs. The rest of the user's environment may hold tokens.
_PASSED = (
    "PATH",
    "HOME",
    "LANG",
    "LC_",
    "TMPDIR",
    "XDG_",
    "UV_",
    "npm_config_",
    "NPM_CONFIG_",
    "SSL_CERT_",
    "NODE_EXTRA",
)


@dataclass(frozen=True)
class Cache:
    root: Path
    # The company proxy, and every CA to trust where the company has one of its own.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_bundle: str = field(default="", repr=False)
    report: Callable[[str], None] = lambda _: None

    def ensure(self, name: str, label: str, build: Callable[[Path], None]) -> None:
        """Build the folder elsewhere and move it in. Of two installs at once, the second finds it done."""
        if (self.root / name).is_dir():
            return
        self.report(label)
        with self._lock(name, label):
            if (self.root / name).is_dir():
                return
            for stale in self.root.glob(f".{name}.partial-*"):
                # The package manager of a killed install may still be writing there.
                with contextlib.suppress(OSError):
                    remove_tree(stale)
            partial = Path(tempfile.mkdtemp(prefix=f".{name}.partial-", dir=self.root))
            try:
                build(partial)
                partial.chmod(0o755)
                os.sync()
                partial.rename(self.root / name)
            finally:
                remove_tree(partial)

    @contextlib.contextmanager
    def _lock(self, name: str, label: str) -> Iterator[None]:
        from filelock import FileLock, Timeout

        self.root.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.root / f".{name}.lock", timeout=_PATIENCE):
                yield
        except Timeout:
            raise Failure(f"Another install of {label} has not ended.", "Wait for it, then try again.") from None

    def run(self, label: str, command: Sequence[str | Path], folder: Path, **variables: str) -> None:
        environment = {name: value for name, value in os.environ.items() if name.startswith(_PASSED)}
        with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("w", suffix=".pem") as bundle:
            if self.ca_bundle:
                print(self.ca_bundle, file=bundle, flush=True)
                environment |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), bundle.name)
            # Node trusts only its own roots unless it is told of the system's.
            environment["NODE_USE_SYSTEM_CA"] = "1"
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={**environment, **self.variables, **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                umask=0o022,
            )
            finished = self._wait(process, label)
            output.seek(0)
            last_words = [line for line in output.read().decode(errors="replace").splitlines() if line.strip()][-5:]
        if not finished or process.returncode:
            reason = "failed" if finished else f"timed out after {_PATIENCE // 60} minutes"
            raise Failure(
                redact("\n  ".join([f"Installing {label} {reason}:", *(line[:200] for line in last_words)])),
                "Check the version, the disk, and that PyPI and npm can be reached (HTTPS_PROXY, SSL_CERT_FILE).",
            )

    def _wait(self, process: subprocess.Popen[bytes], label: str) -> bool:
        def end() -> None:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

        # Onboarding installs from a background thread, which an exit does not unwind.
        atexit.register(end)
        deadline = time.monotonic() + _PATIENCE
        try:
            while process.poll() is None and time.monotonic() < deadline:
                self.report(label)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
            return process.poll() is not None
        finally:
            end()
            atexit.unregister(end)

    def install_wheels(self, label: str, arguments: Sequence[str | Path], target: Path) -> None:
        from uv import find_uv_bin

        command = [find_uv_bin(), "pip", "install", "--link-mode=copy", "--python", sys.executable]
        self.run(label, [*command, "--target", target, *arguments], target.parent, UV_SYSTEM_CERTS="1")

    def build_wheel(self, label: str, source: Path, target: Path) -> Path:
        from uv import find_uv_bin

        command = [find_uv_bin(), "build", "--wheel", "--python", sys.executable, "--out-dir"]
        self.run(label, [*command, target], source, UV_SYSTEM_CERTS="1")
        return next(target.glob("*.whl"))
