"""Runs the engine's command line, within a time limit, and reads its errors."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from portside.engines.container.flavors import CliFlavor, EngineProduct
from portside.engines.image_layout import STOP_TIMEOUT
from portside.errors import EngineUnreachable, Failure

# Rootless Podman copies an image for the first container that it makes of it.
CREATE_TIMEOUT = 600.0

_INHERITED_ENV = ("HOME", "PATH", "USER", "TMPDIR", "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS")
_NOT_PERMITTED = re.compile(r"permission denied while trying to connect|dial unix .*permission denied", re.I)
_UNREACHABLE = re.compile(
    r"(cannot|unable to|failed to) connect to (the )?(docker|podman)|error during connect|docker daemon running"
    r"|context .*(not found|does not exist)|connection .* not found|unexpected EOF|connection reset by peer",
    re.I,
)
_NOT_FOUND = re.compile(r"no such (container|volume|image|object)|no container with|image not known", re.I)
_REMEDIES = {
    "no space left": "Make room on the engine's disk, then try again.",
    "exec .*: operation not permitted": (
        "AppArmor refuses this container, as it does under Docker's snap. Onboard the sandbox anew, or install Docker "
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
    def __init__(self, flavor: CliFlavor, env: Mapping[str, str]) -> None:
        self.flavor = flavor
        ambient = {name: text for name, text in os.environ.items() if name in _INHERITED_ENV or name.startswith("XDG_")}
        # With none of the user's proxy variables, which Podman would hand on to containers.
        self.environment = {**ambient, **env}

    def find_program(self) -> str:
        found = shutil.which(self.flavor.program, path=self.environment.get("PATH"))
        if found is None:
            raise EngineUnreachable(
                f"{self.flavor.title} is not installed.", _pick_for_platform(self.flavor.install_remedies)
            )
        return found

    def try_run(self, *arguments: str, timeout: float = 0) -> subprocess.CompletedProcess[str]:
        """Raises only if the engine did not answer."""
        timeout = timeout or self.flavor.timeout
        try:
            done = subprocess.run(
                [self.find_program(), *arguments],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout,
                cwd="/",
                # Ctrl-C is for Portside to act on.
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise self.timeout_error(timeout) from None
        except OSError as error:
            message = f"`{self.flavor.program}` cannot be run: {error.strerror}."
            raise EngineUnreachable(message, _pick_for_platform(self.flavor.install_remedies)) from None
        if done.returncode and isinstance(failure := self.explain_error(done.stderr), EngineUnreachable):
            raise failure
        return done

    def run(self, *arguments: str, timeout: float = 0) -> str:
        done = self.try_run(*arguments, timeout=timeout)
        if done.returncode:
            raise self.explain_error(done.stderr)
        return done.stdout

    def query(self, *arguments: str) -> str:
        """For a question that a working engine always answers."""
        done = self.try_run(*arguments)
        if done.returncode:
            raise self.query_error(done.stderr)
        return done.stdout

    def inspect(self, kind: str, names: Sequence[str]) -> list[dict[str, Any]]:
        """Those that exist. Only the engine's own word that there is no such thing counts as absence."""
        if not names:
            return []
        done = self.try_run(kind, "inspect", *names)
        if done.returncode and not _is_not_found(done.stderr):
            raise self.query_error(done.stderr)
        try:
            return list(json.loads(done.stdout or "[]") or [])
        except (ValueError, TypeError):
            raise self.query_error(done.stdout) from None

    def remove(self, *arguments: str) -> None:
        done = self.try_run(*arguments, timeout=self.flavor.timeout + 2 * STOP_TIMEOUT)
        complaints = [line for line in done.stderr.splitlines() if line.lower().startswith("error")] or [done.stderr]
        if done.returncode and not all(_is_not_found(line) or "already in progress" in line for line in complaints):
            raise self.explain_error(done.stderr)

    def explain_error(self, message: str) -> Failure:
        dialect = self.flavor
        if _NOT_PERMITTED.search(message):
            return EngineUnreachable(f"You may not use {dialect.title}:{format_stderr(message)}", dialect.access_remedy)
        if _UNREACHABLE.search(message):
            return EngineUnreachable(
                f"{dialect.title} does not answer:{format_stderr(message)}", self._start_remedy(message)
            )
        return Failure(f"{dialect.title} failed:{format_stderr(message)}", self._find_remedy(message))

    def query_error(self, message: str) -> EngineUnreachable:
        return EngineUnreachable(
            f"{self.flavor.title} cannot be asked:{format_stderr(message)}", self._find_remedy(message)
        )

    def timeout_error(self, timeout: float) -> EngineUnreachable:
        message = f"{self.flavor.title} gave no answer in {timeout:.0f} seconds."
        return EngineUnreachable(message, f"See whether `{self.flavor.program} info` answers, and restart it if not.")

    def detect_product(self, message: str = "") -> EngineProduct:
        """Tell how the engine is installed. `words` are an error of its own, which may name its socket."""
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
        return next(known, f"Mend that, see that `{self.flavor.program} info` works, then try again.")


def _is_not_found(message: str) -> bool:
    return bool(_NOT_FOUND.search(message))


def format_stderr(message: str) -> str:
    lines = [line.strip() for line in message.splitlines() if line.strip() and "--help" not in line]
    return "".join(f"\n  {line[:400]}" for line in lines[-3:]) or " it gave no reason."


def _pick_for_platform(by_platform: Mapping[str, str]) -> str:
    return by_platform.get(sys.platform, by_platform[""])
