"""What became of each item. schemas/migrate.json describes the document."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from portside.doctor.importers.base import Remark
from portside.redact import redact

Outcome = Literal["imported", "unchanged", "skipped", "failed", "removed"]


@dataclass(frozen=True)
class Item:
    sandbox: str | None
    channel: str | None
    outcome: Outcome
    note: str


@dataclass(frozen=True)
class Caution:
    sandbox: str | None
    channel: str | None
    message: str


@dataclass
class Report:
    items: list[Item] = field(default_factory=list)
    warnings: list[Caution] = field(default_factory=list)

    def add(self, sandbox: str | None, remark: Remark) -> None:
        # An importer cannot know the name that the sandbox gets.
        text = re.sub(r"(?<= )NAME(?=[ `]|$)", lambda _: sandbox or "NAME", remark.text)
        if remark.kind == "warning":
            self.warnings.append(Caution(sandbox, remark.channel, text))
        else:
            self.items.append(Item(sandbox, remark.channel, remark.kind, text))

    def extend(self, other: "Report") -> None:
        self.items += other.items
        self.warnings += other.warnings

    @property
    def failures(self) -> list[Item]:
        return [item for item in self.items if item.outcome == "failed"]

    def to_json(self) -> dict[str, Any]:
        def shown(line: Item | Caution) -> dict[str, str | None]:
            return {key: value and redact(value) for key, value in vars(line).items()}

        return {"items": list(map(shown, self.items)), "warnings": list(map(shown, self.warnings))}
