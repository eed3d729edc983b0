"""Samples, and what they come to beside their target."""

import time
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Figure:
    label: str
    samples: list[float]
    unit: str
    # The most that it may be: a ratio to `baseline` if there is one, else in `unit`.
    target: float | None = None
    baseline: list[float] | None = None

    @property
    def value(self):
        return median(self.samples) / (median(self.baseline) if self.baseline else 1)

    @property
    def missed(self):
        return self.target is not None and self.value > self.target

    def __str__(self):
        spread = f"{median(self.samples):.3g} {self.unit} ({min(self.samples):.3g} to {max(self.samples):.3g})"
        ratio = f"{self.value:.2f}x" if self.baseline else ""
        unit = "x" if self.baseline else f" {self.unit}"
        target = "" if self.target is None else f"target {self.target:g}{unit}"
        return f"{self.label:<34}{spread:<30}{ratio:<7}{target}{' MISS' if self.missed else ''}".rstrip()


def seconds(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def interleaved(rounds, takers):
    """Take each sample in turn, in an order that alternates, so that drift in the machine's load falls on all."""
    samples = {label: [] for label in takers}
    for number in range(rounds):
        for label in reversed(takers) if number % 2 else takers:
            samples[label].append(takers[label]())
    return samples
