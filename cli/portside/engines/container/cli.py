"""The one client of Podman and Docker: runs the command within a time limit, and explains its errors."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from portside import debug
from portside.engines.container.flavors import CliFlavor, EngineProduct
from portside.engines.image_layout import STOP_TIMEOUT
from portside.errors import EngineUnreachable, Failure
from portside.paths import get_config_home
from portside.redact import redact
from portside.spec import CommandResult

# Rootless Podman copies an image for the first container that it makes of it.
CREATE_TIMEOUT = 600.0

# No process ends with this code.
_TIMED_OUT = -256
_URL_USERINFO = re.compile(r"(?<=://)[^/\s]+@")
_INHERITED_ENV = ("HOME", "PATH", "USER", "TMPDIR", "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS")
_NOT_PERMITTED = re.compile(r"permission denied while trying to connect|dial unix .*permission denied", re.I)
_UNREACHABLE = re.compile(
    r"(cannot|unable to|failed to) connect to (the )?(docker|podman)|error during connect|docker daemon running"
    r"|context .*(not found|does not exist)|connection .* not found|unexpected EOF|connection reset by peer",
    re.I,
)
_NOT_FOUND = re.compile(
    r"no such (container|volume|image|object)|no container with|image not known"
    r"|not found: manifest|failed to find image",
    re.I,
)
_REMEDIES = {
    "no space left": "Free some space on the engine's disk, then try again.",
    "exec .*: operation not permitted": (
        "AppArmor refuses this container, as it does under Docker's snap. Onboard the sandbox again, or install Docker "
        "from apt: sudo apt install docker.io"
    ),
    "catatonit|docker-init|container-init": "Install the engine's init: catatonit for Podman, tini for Docker.",
    "newuidmap|subuid|insufficient UIDs": (
        "Rootless Podman needs the uidmap package, and ranges for you in /etc/subuid and /etc/subgid. "
        "Then run `podman system migrate`."
    ),
    "cgroups in hybrid mode": 'Install runc, and set runtime = "runc" under [engine] in containers.conf.',
    "client version .* is too (old|new)": "Upgrade whichever is older, the `docker` command or its daemon.",
    "no such image|image not known": "`portside start NAME` makes the image again.",
    "mounts denied|bind source path|statfs": "Have the engine's virtual machine share that folder, or stop sharing it.",
}


class EngineCli:
    """`command` replaces the flavor's program. With `foreground`, it keeps the user's terminal and working folder."""

    def __init__(
        self, flavor: CliFlavor, env: Mapping[str, str], command: Sequence[str] = (), *, foreground: bool = False
    ) -> None:
        self.flavor, self.command, self._foreground = flavor, command or [flavor.program], foreground
        ambient = {name: text for name, text in os.environ.items() if name in _INHERITED_ENV or name.startswith("XDG_")}
        # The user's proxy variables are not inherited, since Podman would pass them on to containers.
        self.environment = {**ambient, **env}

    def find_program(self) -> str:
        if found := shutil.which(self.command[0], path=self.environment.get("PATH")):
            return found
        raise self._install_error(f"{self.flavor.title} is not installed.")

    def may_have_run(self) -> bool:
        """Return False if this user has never run the engine. Rootless Podman's first run leaves a process."""
        env, folder = self.environment, self.flavor.user_folder
        if not shutil.which(self.command[0], path=env.get("PATH")):
            return False
        if not folder or os.getuid() == 0 or env.keys() & self.flavor.variables:
            return True
        data = Path(env.get("XDG_DATA_HOME") or Path.home() / ".local/share", folder)
        config = get_config_home() / folder
        # Either config can move the data elsewhere.
        return any(path.exists() for path in (data, config, Path("/etc", folder, "storage.conf")))

    def start(self, *arguments: str, env: Mapping[str, str] = {}, **options: Any) -> subprocess.Popen[Any]:
        """Start the program, with `env` added to its environment. `options` are Popen's."""
        command = [self.find_program(), *self.command[1:], *arguments]
        if not self._foreground:
            # In a session of its own, the program leaves Ctrl-C for Portside to act on.
            options |= {"cwd": "/", "start_new_session": True}
        try:
            return subprocess.Popen(command, env={**self.environment, **env}, **options)
        except OSError as error:
            raise self._install_error(f"Cannot run `{self.flavor.program}`.", f"{error.strerror}.") from None

    def capture(self, *arguments: str, timeout: float = 60, env: Mapping[str, str] = {}) -> CommandResult:
        """Run the program and return its result, even after a timeout. The caller interprets any error."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with self.start(*arguments, env=env, encoding="utf-8", errors="replace", **pipes) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                return CommandResult(_TIMED_OUT, "", self._describe_timeout(timeout))
            finally:
                process.kill()
        debug.log_exit(process.args, process.returncode)
        return CommandResult(process.returncode, stdout, stderr)

    def _describe_timeout(self, timeout: float) -> str:
        return f"{self.flavor.title} gave no answer in {timeout:.0f} seconds."

    def try_run(self, *arguments: str, timeout: float = 0) -> CommandResult:
        """Run the program and return its result. Raise EngineUnreachable if the engine did not answer."""
        timeout = timeout or self.flavor.timeout
        result = self.capture(*arguments, timeout=timeout)
        if result.exit_code == _TIMED_OUT:
            remedy = f"See whether `{self.flavor.program} info` answers, and restart it if not."
            raise EngineUnreachable(self._describe_timeout(timeout), remedy)
        if result.exit_code and isinstance(failure := self.explain_error(result.stderr), EngineUnreachable):
            raise failure
        return result

    def run(self, *arguments: str, timeout: float = 0) -> str:
        result = self.try_run(*arguments, timeout=timeout)
        if result.exit_code:
            raise self.explain_error(result.stderr)
        return result.stdout

    def query(self, *arguments: str) -> str:
        """Run a command that a working engine always answers, and return its output."""
        result = self.try_run(*arguments)
        if result.exit_code:
            raise self.query_error(result.stderr)
        return result.stdout

    def inspect(self, kind: str, names: Sequence[str]) -> list[dict[str, Any]]:
        """Describe those of the named objects that exist. Only the engine's own `not found` counts as absence."""
        if not names:
            return []
        result = self.try_run(kind, "inspect", *names)
        if result.exit_code and not _NOT_FOUND.search(result.stderr):
            raise self.query_error(result.stderr)
        try:
            return list(json.loads(result.stdout or "[]") or [])
        except (ValueError, TypeError):
            raise self.query_error(result.stdout) from None

    def has_image(self, name: str) -> bool:
        result = self.try_run("image", "inspect", "--format", "{{.Id}}", name, timeout=max(60, self.flavor.timeout))
        if result.exit_code and not _NOT_FOUND.search(result.stderr):
            raise self.query_error(result.stderr)
        return result.exit_code == 0

    def remove(self, *arguments: str) -> None:
        result = self.try_run(*arguments, timeout=self.flavor.timeout + 2 * STOP_TIMEOUT)
        errors = [line for line in result.stderr.splitlines() if line.lower().startswith("error")] or [result.stderr]
        if result.exit_code and not all(_NOT_FOUND.search(line) or "already in progress" in line for line in errors):
            raise self.explain_error(result.stderr)

    def explain_error(self, message: str) -> Failure:
        title, detail = self.flavor.title, tail_output(message)
        if _NOT_PERMITTED.search(message):
            return EngineUnreachable(f"You may not use {title}.", self.flavor.access_remedy, detail=detail)
        if _UNREACHABLE.search(message):
            return EngineUnreachable(f"{title} does not answer.", self._start_remedy(message), detail=detail)
        return Failure(f"{title} failed.", self._find_remedy(message), detail=detail)

    def query_error(self, message: str) -> EngineUnreachable:
        remedy = self._find_remedy(message)
        return EngineUnreachable(f"Cannot query {self.flavor.title}.", remedy, detail=tail_output(message))

    def _install_error(self, summary: str, detail: str = "") -> EngineUnreachable:
        remedies = self.flavor.install_remedies
        return EngineUnreachable(summary, remedies.get(sys.platform, remedies[""]), detail=detail)

    def detect_product(self, message: str = "") -> EngineProduct:
        """Detect how the engine is installed. `message` is an error of the engine's, which may name its socket."""
        chosen = [self.environment.get(name, "") for name in self.flavor.variables[:2]]
        signs = " ".join([sys.platform, os.uname().release, self.find_program(), *chosen, message])
        return next(each for each in self.flavor.products if re.search(each.pattern, signs, re.I))

    def _start_remedy(self, message: str) -> str:
        variable, product = self.flavor.variables[0], self.detect_product(message)
        address = self.environment.get(variable)
        if address and not (product.pattern and re.search(product.pattern, address, re.I)):
            return f"Start the {self.flavor.title} that listens at {address} ({variable})."
        return product.start_remedy

    def _find_remedy(self, message: str) -> str:
        known = (remedy for sign, remedy in _REMEDIES.items() if re.search(sign, message, re.I))
        return next(known, f"Fix that, check that `{self.flavor.program} info` works, then try again.")


def tail_output(output: str) -> str:
    """Return the last lines of the engine's output, without secrets, as the detail of a failure."""
    lines = map(str.strip, _URL_USERINFO.sub("[secret]@", redact(output)).splitlines())
    return "\n".join([line[:400] for line in lines if line and "--help" not in line][-5:]) or "It gave no reason."
