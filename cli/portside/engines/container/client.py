"""Runs the engine's command line, within a time limit, and reads its errors."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from portside.engines.container.dialects import Dialect, Product
from portside.engines.layout import FLUSH_SECONDS
from portside.errors import EngineUnreachable, Failure

# Rootless Podman copies an image for the first container that it makes of it.
MAKING_SECONDS = 600.0

_AMBIENT = ("HOME", "PATH", "USER", "TMPDIR", "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS")
_NOT_PERMITTED = re.compile(r"permission denied while trying to connect|dial unix .*permission denied", re.I)
_NO_ANSWER = re.compile(
    r"(cannot|unable to|failed to) connect to (the )?(docker|podman)|error during connect|docker daemon running"
    r"|context .*(not found|does not exist)|connection .* not found|unexpected EOF|connection reset by peer",
    re.I,
)
_GONE = re.compile(r"no such (container|volume|image|object)|no container with|image not known", re.I)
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


class Client:
    def __init__(self, dialect: Dialect, variables: Mapping[str, str]) -> None:
        self.dialect = dialect
        ambient = {name: text for name, text in os.environ.items() if name in _AMBIENT or name.startswith("XDG_")}
        # With none of the user's proxy variables, which Podman would hand on to containers.
        self.environment = {**ambient, **variables}

    def program(self) -> str:
        found = shutil.which(self.dialect.program, path=self.environment.get("PATH"))
        if found is None:
            raise EngineUnreachable(f"{self.dialect.title} is not installed.", _here(self.dialect.installing))
        return found

    def attempt(self, *arguments: str, seconds: float = 0) -> subprocess.CompletedProcess[str]:
        """Raises only if the engine did not answer."""
        seconds = seconds or self.dialect.answer_seconds
        try:
            done = subprocess.run(
                [self.program(), *arguments],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
                cwd="/",
                # Ctrl-C is for Portside to act on.
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise self.silence(seconds) from None
        except OSError as error:
            message = f"`{self.dialect.program}` cannot be run: {error.strerror}."
            raise EngineUnreachable(message, _here(self.dialect.installing)) from None
        if done.returncode and isinstance(failure := self.explain(done.stderr), EngineUnreachable):
            raise failure
        return done

    def run(self, *arguments: str, seconds: float = 0) -> str:
        done = self.attempt(*arguments, seconds=seconds)
        if done.returncode:
            raise self.explain(done.stderr)
        return done.stdout

    def ask(self, *arguments: str) -> str:
        """For a question that a working engine always answers."""
        done = self.attempt(*arguments)
        if done.returncode:
            raise self.confusion(done.stderr)
        return done.stdout

    def inspect(self, kind: str, names: Sequence[str]) -> list[dict[str, Any]]:
        """Those that exist. Only the engine's own word that there is no such thing counts as absence."""
        if not names:
            return []
        done = self.attempt(kind, "inspect", *names)
        if done.returncode and not _is_gone(done.stderr):
            raise self.confusion(done.stderr)
        try:
            return list(json.loads(done.stdout or "[]") or [])
        except (ValueError, TypeError):
            raise self.confusion(done.stdout) from None

    def remove(self, *arguments: str) -> None:
        done = self.attempt(*arguments, seconds=self.dialect.answer_seconds + 2 * FLUSH_SECONDS)
        complaints = [line for line in done.stderr.splitlines() if line.lower().startswith("error")] or [done.stderr]
        if done.returncode and not all(_is_gone(line) or "already in progress" in line for line in complaints):
            raise self.explain(done.stderr)

    def explain(self, words: str) -> Failure:
        dialect = self.dialect
        if _NOT_PERMITTED.search(words):
            return EngineUnreachable(f"You may not use {dialect.title}:{quoted(words)}", dialect.permitting)
        if _NO_ANSWER.search(words):
            return EngineUnreachable(f"{dialect.title} does not answer:{quoted(words)}", self._reviving(words))
        return Failure(f"{dialect.title} failed:{quoted(words)}", self._remedy(words))

    def confusion(self, words: str) -> EngineUnreachable:
        return EngineUnreachable(f"{self.dialect.title} cannot be asked:{quoted(words)}", self._remedy(words))

    def silence(self, seconds: float) -> EngineUnreachable:
        message = f"{self.dialect.title} gave no answer in {seconds:.0f} seconds."
        return EngineUnreachable(message, f"See whether `{self.dialect.program} info` answers, and restart it if not.")

    def product(self, words: str = "") -> Product:
        """Tell how the engine is installed. `words` are an error of its own, which may name its socket."""
        chosen = [self.environment.get(name, "") for name in self.dialect.variables[:2]]
        signs = " ".join([sys.platform, os.uname().release, self.program(), *chosen, words])
        return next(each for each in self.dialect.products if re.search(each.sign, signs, re.I))

    def _reviving(self, words: str) -> str:
        variable, product = self.dialect.variables[0], self.product(words)
        address = self.environment.get(variable)
        if address and not (product.sign and re.search(product.sign, address, re.I)):
            return f"Start the {self.dialect.title} that listens at {address} ({variable})."
        return product.starting

    def _remedy(self, words: str) -> str:
        known = (remedy for sign, remedy in _REMEDIES.items() if re.search(sign, words, re.I))
        return next(known, f"Mend that, see that `{self.dialect.program} info` works, then try again.")


def _is_gone(words: str) -> bool:
    return bool(_GONE.search(words))


def quoted(words: str) -> str:
    lines = [line.strip() for line in words.splitlines() if line.strip() and "--help" not in line]
    return "".join(f"\n  {line[:400]}" for line in lines[-3:]) or " it gave no reason."


def _here(by_platform: Mapping[str, str]) -> str:
    return by_platform.get(sys.platform, by_platform[""])
