"""What an importer finds. It only reads its source, and knows nothing of the store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal

from portside.domain.model import ModelChoice
from portside.domain.sandbox import ToolKey
from portside.plan.types import PlannedChannel


@dataclass(frozen=True)
class ImportNote:
    """A line of the report, about a whole sandbox or one of its channels. It holds no secret.

    The word NAME in a candidate's remark becomes the name that its sandbox gets.
    """

    kind: Literal["skipped", "failed", "warning"]
    text: str
    channel: str | None = None


@dataclass(frozen=True)
class ImportCandidate:
    """One sandbox to be."""

    # Tells it from the others of its source, and is the same on every run.
    key: str
    # As its source names it. The import makes it valid and distinct.
    name: str
    agent: str
    channels: tuple[PlannedChannel, ...] = ()
    model: ModelChoice | None = None
    tool_keys: tuple[ToolKey, ...] = ()
    # Those that the source has, of the secrets whose hashes the channels, the model and the tool keys name.
    secrets: tuple[str, ...] = field(default=(), repr=False)
    # The text of the agent's overrides file.
    overrides: str = field(default="", repr=False)
    # `onboard --resume` completes it.
    unfinished: bool = False
    # Writes the files for the agent's home as a tar stream, free of secrets, and returns what it has to say of them.
    # It is not called for a dry run.
    pack_home: Callable[[IO[bytes]], list[ImportNote]] | None = None
    # What `pack_home` brings, in a few words.
    home_summary: str = ""
    notes: tuple[ImportNote, ...] = ()
    # The folder that holds it, where that is a source in its own right inside the one being read.
    source: Path | None = None


@dataclass(frozen=True)
class UnusableItem:
    """A file or a row that gives no sandbox. The rest of its source still does."""

    name: str | None
    note: ImportNote


class Importer(ABC):
    name: str

    @abstractmethod
    def list_default_paths(self, env: Mapping[str, str]) -> list[Path]:
        """Where an install would be, whether or not one is."""

    @abstractmethod
    def locate(self, path: Path) -> Path | None:
        """Given a folder or a main file, the source's one resolved path. None if it has another shape.

        A source whose main file is damaged is still located, so that `read` can say what is wrong with it.
        """

    @abstractmethod
    def read(self, source: Path, env: Mapping[str, str]) -> Iterator[ImportCandidate | UnusableItem]:
        """Every item comes out as one or the other. A Failure raised here costs only this source."""
