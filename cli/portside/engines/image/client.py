"""The podman or docker command."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from portside.engines.image import errors
from portside.errors import EngineUnreachable
from portside.spec import CommandResult

_NOT_FOUND = re.compile(
    r"no such (image|object)|image not known|not found: manifest|failed to find image", re.IGNORECASE
)


@dataclass(frozen=True)
class ImageCli:
    program: tuple[str, ...]
    environment: Mapping[str, str] = field(repr=False)
    platform: str = ""

    @property
    def title(self) -> str:
        return PurePath(self.program[0]).name

    @property
    def platform_option(self) -> list[str]:
        return ["--platform", self.platform] if self.platform else []

    def start(self, arguments: Sequence[str], stderr: int, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                [*self.program, *arguments],
                env={**self.environment, **env},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        except OSError as error:
            remedy = "Install Podman or Docker, which builds the image."
            raise EngineUnreachable(f"Cannot run {self.title}: {error.strerror}.", remedy) from None

    def run(self, arguments: Sequence[str], timeout: float = 60, env: Mapping[str, str] | None = None) -> CommandResult:
        with self.start(arguments, subprocess.PIPE, env or {}) as process:
            try:
                output, errors = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                return CommandResult(-1, "", f"no answer in {timeout:.0f} seconds")
            finally:
                process.kill()
        return CommandResult(process.returncode, output.decode(errors="replace"), errors.decode(errors="replace"))

    def has_image(self, name: str) -> bool:
        outcome = self.run(["image", "inspect", "--format", "{{.Id}}", name])
        if outcome.exit_code and not _NOT_FOUND.search(outcome.stderr):
            raise EngineUnreachable(
                errors.format_error(f"Cannot ask {self.title} for its images:", outcome.stderr),
                f"Start it, check that `{self.title} info` works, then try again.",
            )
        return outcome.exit_code == 0

    def get_architecture(self, name: str) -> str:
        return self.run(["image", "inspect", "--format", "{{.Architecture}}", name]).stdout.strip()
