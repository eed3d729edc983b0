"""The tiny agent with a program that, like a real agent, tries a call again until it succeeds."""

from dataclasses import replace
from pathlib import Path

from tiny_agent import Tiny


class Steady(Tiny):
    id = "steady"

    def render(self, inputs):
        launch = super().render(inputs)
        return replace(launch, mounts={**launch.mounts, "/opt/tiny": Path(__file__).parent})


AGENT = Steady()
