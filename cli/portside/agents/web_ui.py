from dataclasses import dataclass


@dataclass(frozen=True)
class WebUi:
    port: int
