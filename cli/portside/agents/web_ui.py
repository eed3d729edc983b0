"""What `portside dashboard` needs to know of an agent's web UI."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


class WebUiDisabled(Exception):
    """An override turns the web UI off. The argument is that override's dotted path."""


@dataclass(frozen=True)
class WebUi:
    # The port on the sandbox's loopback.
    port: int
    # Returns the path and fragment that sign in, given the overrides and the local token. May raise WebUiDisabled.
    login_path: Callable[[Mapping[str, Any], str], str] = lambda _overrides, _token: "/"
    # The command that serves the UI beside the agent while it is in use. Empty if the agent itself serves it.
    command: tuple[str, ...] = ()
    # Paths at and below which only reads are allowed, because a write would change what the plan decides.
    read_only: tuple[str, ...] = ()
